"""Text that is completed on the node, since it names what is not known at submission: `out-{job}-{index:3}.log`.

A digit after the colon pads a number with zeros. `{{` is a plain `{`.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

_JOB_DIGITS = 11


class Patterns(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    env: dict[str, str] = {}  # A variable that comes out empty is unset.
    stdin: str = ""
    stdout: str = ""
    stderr: str = ""  # If empty, it goes where stdout does.
    append: bool = False  # Else each attempt empties the files.


def task_number(job: int, index: int, is_last: bool) -> int:
    """One number for a task, that no other task or job has. A job's last task has the job's id."""
    return job if is_last else int(f"1{job:0{_JOB_DIGITS}}{index}")


def split_task_number(digits: str) -> tuple[int, int | None]:
    """The job, and the index unless the number is the job's own."""
    if len(digits) <= 1 + _JOB_DIGITS:
        return int(digits), None
    return int(digits[1 : 1 + _JOB_DIGITS]), int(digits[1 + _JOB_DIGITS :])


def facts(job: int, index: int, is_last: bool, attempt: int, node: str, hosts: str = "") -> dict[str, str]:
    """What may stand between the braces."""
    return {
        "job": str(job),
        "index": str(index),
        "number": str(task_number(job, index, is_last)),
        "restarts": str(attempt - 1 or ""),
        "node": node,
        "hosts": hosts or node,
    }


def escape(text: str) -> str:
    return text.replace("{", "{{")


def varies_by_task(pattern: str) -> bool:
    return "{index" in pattern or "{number" in pattern


@lru_cache(maxsize=256)
def _as_format(pattern: str) -> str:
    """Only these names reach `format`, which could otherwise look at attributes."""

    def convert(match: re.Match[str]) -> str:
        return f"{{{match[1]}:0>{match[2] or 0}}}" if match[1] else match[0][0] * 2

    return re.sub(r"\{\{|\{(job|index|number|restarts|node|hosts)(?::([0-9]))?\}|[{}]", convert, pattern)


def complete(pattern: str, known: Mapping[str, str]) -> str:
    """A name that is no fact stays as it is."""
    return _as_format(pattern).format_map(known)
