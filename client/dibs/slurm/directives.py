"""A batch script: its checks, and the options in its #SBATCH lines."""

import os
import re

from dibs.slurm.parsing import Parser, Refusal, Values

_WORD = r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|[^\s"'#\\])+"""


def check(script: bytes, name: str) -> None:
    def line_at(offset: int) -> str:
        number = script.count(b"\n", 0, offset) + 1
        return f"{name}, line {number}"

    if not script.strip():
        raise Refusal(f"{name} is empty.")
    if script.startswith(b"\xef\xbb\xbf"):
        raise Refusal(f"{line_at(0)}: it starts with a byte order mark, which hides its #!. Remove that with dos2unix.")
    if not script.startswith(b"#!"):
        raise Refusal(f"{line_at(0)}: a batch script starts with #! and its interpreter, such as #!/bin/sh")
    if b"\0" in script:
        raise Refusal(f"{line_at(script.index(0))}: it holds a NUL byte. Submit a script, or use --wrap.")
    if (offset := script.find(b"\r\n")) >= 0:
        raise Refusal(f"{line_at(offset)}: it ends in a DOS line break (\\r\\n). Convert the file with dos2unix.")
    if b"\r" in script.partition(b"\n")[0]:
        raise Refusal(f"{line_at(0)}: it ends in a Mac line break (\\r). Convert the file with mac2unix.")


def read(script: bytes, name: str, parser: Parser) -> Values:
    """They end at the first line that is neither blank nor a comment."""
    words, lines = list[str](), list[int]()
    for number, line in enumerate(os.fsdecode(script).split("\n"), 1):
        if line.startswith("#SBATCH"):
            found = _split(line[7:], f"{name}, line {number}")
            words, lines = words + found, lines + [number] * len(found)
        elif line.strip() and not line.lstrip().startswith("#"):
            break
        elif line.startswith(("#PBS", "#BSUB")) or re.match(
            r"(?i)(\s*# ?|#!)(SBATCH|SBTACH|SBACTH|SBACH|SBATH)\s+-", line
        ):
            parser.note(f"{name}, line {number} is read as a comment. A directive starts its line with #SBATCH.")
    values, rest = parser.parse(words, lambda word: f"{name}, line {lines[word]}: ")
    if rest:
        fix = "Submit a job for each part" if rest[0] in ("hetjob", "packjob") else "Quote a value that has blanks"
        raise Refusal(f"{name}, line {lines[-len(rest)]}: {rest[0]!r} is not an option. {fix}.", 255)
    # As in Slurm, an option without its value takes the next line's, which may have been the time limit.
    for before, after, word in zip(lines, lines[1:], words[1:], strict=False):
        if before != after and word.startswith("-") and any(one in (word, [word]) for one in values.values()):
            parser.note(f"{name}, line {before} lacks a value, so line {after}'s {word!r} is read as that value.")
    return values


def _split(text: str, place: str) -> list[str]:
    if not (whole := re.fullmatch(rf"((?:\s|(?>{_WORD}))*+)(#.*)?", text)):
        raise Refusal(f"{place}: a quote is not closed.")
    return [re.sub(r"""\\(.)|"((?:\\.|[^"\\])*)"|'([^']*)'""", _unquote, word) for word in re.findall(_WORD, whole[1])]


def _unquote(match: re.Match[str]) -> str:
    return match[1] or match[3] or re.sub(r"\\(.)", r"\1", match[2] or "")
