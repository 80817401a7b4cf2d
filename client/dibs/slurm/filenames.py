"""Slurm's patterns for files, such as `%x-%j.out`, as those of dibs."""

import re

from dibs_shared.patterns import escape

_MAX_WIDTH = 9


def translate(name: str, letters: dict[str, str]) -> str:
    """`letters` gives each letter's pattern."""
    if "\\" in name:
        return escape(name.replace("\\", ""))

    def replace(match: re.Match[str]) -> str:
        if match[0] == "{":
            return "{{"
        pattern, width = letters.get(match[2]), min(int(match[1] or 0), _MAX_WIDTH)
        if pattern is None:
            return "%" if match[0] == "%%" else match[0]
        if not width or match[2] in "xuN":
            return pattern
        return f"{pattern[:-1]}:{width}}}" if pattern.startswith("{") else pattern.zfill(width)

    return re.sub(r"\{|%([0-9]{0,9})([a-zA-Z%])", replace, name)


def common_letters(job_name: str, user: str, is_array: bool) -> dict[str, str]:
    index = "{index}" if is_array else "4294967294"  # What Slurm has for no value.
    return {"x": escape(job_name), "u": escape(user), "A": "{job}", "a": index, "j": "{number}", "N": "{node}"}
