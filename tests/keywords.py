"""`python -m tests.keywords` writes the SDK's `JobOptions` from `JobSpec`, as type checkers cannot derive it."""

import re
from inspect import formatannotation
from pathlib import Path

from dibs_shared.spec import OPTIONS, JobSpec

PATH = Path(__file__).parent.parent / "client/dibs/keywords.py"
# What readers take besides the type that the spec keeps.
TAKEN_BY = {
    "read_duration": "str | timedelta",
    "read_several": "_Words",
    "read_words": "Iterable[object]",
    "_read_amounts": "str | Mapping[str, float | str]",
    "_read_array": "str | Iterable[int]",
    "_read_deadline": "str | datetime | timedelta",
    "_read_jobs": "Ids",
    "_read_selectors": "_Words | Mapping[str, _Words]",
    "_read_signal": "str | Signals",
    "_read_variables": "_Words | Mapping[str, object]",
}


def type_of(name):
    kind, metavar, _ = OPTIONS[name]
    if kind.choices:
        return f"Literal{list(kind.choices)}".replace("'", '"')
    if metavar in ("DIR", "PATH"):
        return "str | PathLike[str]"
    kept = formatannotation(JobSpec.__annotations__[name].__origin__).removesuffix(" | None")
    return TAKEN_BY.get(kind.read.__name__, kept)


def wanted_text():
    fields = "".join(f"    {name}: {type_of(name)} | None\n" for name in OPTIONS if name != "command")
    return re.sub(r"(class JobOptions.*\n +#.*\n)(.+\n)+", lambda found: found[1] + fields, PATH.read_text())


if __name__ == "__main__":
    PATH.write_text(wanted_text())
