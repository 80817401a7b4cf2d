"""Options' values, in Slurm's units and formats."""

import re
import time
from collections.abc import Callable
from itertools import pairwise

from dibs.slurm.parsing import Refusal
from dibs_shared.errors import BadInput
from dibs_shared.indices import MAX_TASKS
from dibs_shared.spec import parse_signal

CLUSTER = "dibs"
MAX_SECONDS = 3650 * 86400


def is_number(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) < 19


def words(text: str) -> list[str]:
    return [word for word in map(str.strip, text.split(",")) if word]


def count(text: str) -> int:
    if not is_number(text) or not 0 < int(text) < 1 << 31:
        raise Refusal(f"{text!r} is not a count. Write a whole number above 0.")
    return int(text)


def integer(text: str) -> int:
    if not is_number(text.removeprefix("-")):
        raise BadInput(f"{text!r} is not a whole number.")
    return int(text)


def one_of(*known: str, refused: str = "") -> Callable[[str], str]:
    """With `refused`, other words may be Slurm's, and that says why dibs cannot take them."""

    def read(text: str) -> str:
        if text.lower() in known:
            return text.lower()
        if refused:
            raise Refusal(f"{text!r} is not supported by dibs. {refused}")
        raise BadInput(f"{text!r} is not known. Choose from: {', '.join(known)}.")

    return read


clusters = one_of("all", CLUSTER, refused=f"This cluster is {CLUSTER!r}; DIBS_URL chooses another.")


def minutes(text: str) -> int:
    """Rounded up, as Slurm does. 0 is no limit."""
    if text.lower() in ("infinite", "unlimited", "-1"):
        return 0
    days, dash, clock = text.rpartition("-")
    parts = clock.split(":")
    if len(parts) > 3 or not all(map(is_number, [days, *parts] if dash else parts)):
        raise BadInput(f"{text!r} is not a time. Write minutes, or MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS.")
    units = (3600, 60, 1) if dash or len(parts) == 3 else (60, 1)
    seconds = int(days or 0) * 86400 + sum(int(part) * unit for part, unit in zip(parts, units, strict=False))
    if seconds > MAX_SECONDS:
        raise BadInput(f"{text} is over the limit of {MAX_SECONDS // 86400} days. For none, write UNLIMITED.")
    return -(-seconds // 60)


def mebibytes(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,12})(?:([KMGT])(?:I?B)?)?", text.upper())):
        raise BadInput(f"{text!r} is not a size. Write a whole number, like 500 (megabytes), 500M or 4G.")
    return -(-(int(match[1]) << 10 * "KMGT".index(match[2] or "M")) // 1024)


def node_range(text: str) -> tuple[int, int]:
    least, _, most = text.partition("-")
    if count(least) > count(most or least):
        raise BadInput(f"{text} runs backwards.")
    return count(least), count(most or least)


def array(text: str) -> str:
    """As dibs writes it. Slurm lets ranges overlap, and dibs does not."""
    body, percent, at_once = text.replace("[", "").replace("]", "").partition("%")
    ranges = []
    for part in body.split(","):
        match = re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15})(?::(0*[1-9][0-9]{0,14}))?)?", part)
        if not match or int(match[1]) > int(match[2] or match[1]) or (percent and not is_number(at_once)):
            raise Refusal(f"{text!r} is not an array. Write it like 0-15, 0-15:4, 1,5,9 or 0-15%4.")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    if (size := sum(map(len, ranges))) > MAX_TASKS:
        raise Refusal(f"that is {size:,} tasks; the limit is {MAX_TASKS:,}. Submit several arrays.")
    ranges.sort(key=lambda indices: indices.start)
    if any(after.start <= before[-1] for before, after in pairwise(ranges)):
        ranges = runs(sorted({index for indices in ranges for index in indices}))
    return ",".join(f"{one[0]}-{one[-1]}:{one.step}" for one in ranges) + f"%{at_once}" * bool(int(at_once or 0))


def runs(numbers: list[int]) -> list[range]:
    """Joins each number to the one before, if it follows it."""
    found: list[range] = []
    for number in numbers:
        if found and found[-1].stop == number:
            found[-1] = range(found[-1].start, number + 1)
        else:
            found.append(range(number, number + 1))
    return found


def signal_name(text: str) -> str:
    return parse_signal(text).name[3:]


def warning(text: str) -> tuple[str, int, bool]:
    """The signal, its seconds before the limit, and whether it is for the script."""
    flags, _, rest = text.rpartition(":")
    name, at, seconds = rest.partition("@")
    if flags.upper().strip("BR") or (at and not (is_number(seconds) and int(seconds) < 1 << 16)):
        raise BadInput(f"{text!r} will not do. Write it like USR1@60, or B:USR1@60 for the script itself.")
    return signal_name(name), int(seconds or 60), "B" in flags.upper()


def gpus(text: str) -> tuple[str | None, int]:
    model, _, number = text.rpartition(":")
    return model or None, 0 if number == "0" else count(number)


def resources(text: str) -> dict[str, tuple[str | None, int]]:
    """`gpu:a100:2,fpga` gives each name's type and count."""
    found = {}
    for word in () if text.lower() == "none" else words(text):
        name, *rest = word.removeprefix("gres:").removeprefix("gres/").split(":")
        number = rest.pop() if rest and is_number(rest[-1]) else "1"
        if len(rest) > 1 or name in found or (rest and name != "gpu"):
            raise Refusal(f"{word!r} will not do. Name each once, like gpu:2, gpu:a100:2 or fpga:1.")
        found[name] = rest[0] if rest else None, int(number)
    return found


def features(text: str) -> list[str]:
    """As selectors. A feature is a label whose value is true."""
    if set(text) & set("|[]()*"):
        raise Refusal(f"{text!r} is not supported by dibs. Join features with & alone.")
    return [word if "=" in word else f"{word}=true" for word in words(text.replace("&", ","))]


def moment(text: str) -> float:
    now, lower = time.time(), text.lower()
    if match := re.fullmatch(r"now(?:([+-][0-9]{1,9})(second|minute|hour|day|week)?s?)?", lower):
        unit = {"minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}.get(match[2], 1)
        return now + int(match[1] or 0) * unit
    today = time.strftime("%Y-%m-%d")
    whole = {"today": today, "midnight": today, "noon": f"{today}T12:00"}.get(lower, text.replace(" ", "T"))
    whole = f"{today}T{whole}" if ":" in whole[:3] else whole
    for day in ("%Y-%m-%d", "%m/%d/%y", "%m%d%y", "%m/%d", "%m%d"):
        for clock in ("", "T%H:%M", "T%H:%M:%S", "T%H", "-%H:%M", "-%H:%M:%S"):
            year = "" if "y" in day.lower() else today[:5]
            try:
                return time.mktime(time.strptime(year + whole, "%Y-" * bool(year) + day + clock))
            except (ValueError, OverflowError):
                continue
    raise BadInput(f"{text!r} is not a moment. Write it like 2027-01-31, 2027-01-31T14:30 or now-2hours.")
