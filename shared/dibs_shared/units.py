"""Amounts as people write them, and back."""

import re
from functools import lru_cache

from dibs_shared.errors import BadInput

_NUMBER = r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})"
_SIZE_UNITS = "KMGT"
_TIME_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_MAX_LENGTH = 100
_MAX_BYTES = 1 << 60
_MAX_SECONDS = 3650 * 86400


@lru_cache(maxsize=1024)
def parse_size(text: str) -> int:
    """Bytes. Every unit is a power of 1024."""
    match = re.fullmatch(_NUMBER + r" ?(?:([KMGT])I?B?)?", text.strip().upper())
    if not match or len(text) > _MAX_LENGTH:
        raise BadInput(f"{text[:_MAX_LENGTH]!r} is not a size. Write it like 512M or 4G.")
    number, unit = match.groups()
    if not unit:
        if float(number) == 0:
            return 0
        raise BadInput(f"{number} has no unit. Write {number}M or {number}G.")
    size = float(number) * 1024 ** (_SIZE_UNITS.index(unit) + 1)
    if size > _MAX_BYTES:
        raise BadInput(f"{text} is more than any machine has. Check the unit.")
    return int(-(-size // 1))


@lru_cache(maxsize=1024)
def parse_duration(text: str) -> float:
    """Seconds."""
    plain = text.lower().replace(" ", "") if len(text) <= _MAX_LENGTH else ""
    if clock := re.fullmatch(r"(\d{1,9}):([0-5]\d):([0-5]\d)", plain):
        plain = "{}h{}m{}s".format(*clock.groups())
    if plain == "0":
        return 0
    if re.fullmatch(_NUMBER, plain):
        raise BadInput(f"{plain} has no unit. Write {plain}s, {plain}m or {plain}h.")
    if clock := re.fullmatch(r"(\d{1,9}):([0-5]\d)", plain):
        raise BadInput("{0}:{1} could be hours or minutes. Write {0}h{1}m or {0}m{1}s.".format(*clock.groups()))
    match = re.fullmatch("".join(f"(?:{_NUMBER}{unit})?" for unit in _TIME_UNITS), plain)
    if not plain or not match:
        raise BadInput(f"{text[:_MAX_LENGTH]!r} is not a length of time. Write it like 90s, 1h30m, 2d or 01:30:00.")
    seconds = sum(float(n or 0) * unit for n, unit in zip(match.groups(), _TIME_UNITS.values(), strict=True))
    if seconds > _MAX_SECONDS:
        raise BadInput(f"{text} is over the limit of {_MAX_SECONDS // 86400}d.")
    return seconds


def format_size(size: float) -> str:
    for unit in ("B", *_SIZE_UNITS):
        if size < 1024 or unit == "T":
            break
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + unit if size else "0"


def format_duration(seconds: float) -> str:
    """The two largest units."""
    if seconds < 59.95:
        return f"{seconds:.{3 if seconds < 1 else 1}f}".rstrip("0").rstrip(".") + "s"
    rest, parts = round(seconds), list[str]()
    for unit, length in _TIME_UNITS.items():
        count, rest = divmod(rest, length)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def format_figure(figure: float) -> str:
    """Three digits, or all that come before the point; and no more than three after it."""
    if 0 < figure < 0.001:
        return "<0.001"
    return f"{figure:,.0f}" if figure >= 99.95 else f"{float(f'{figure:.3g}'):.3f}".rstrip("0").rstrip(".")


def count_of(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def parse_amount(resource: str, text: str) -> int:
    """In the core's units: bytes of memory and disk, and thousandths of anything else."""
    if resource in ("mem", "disk"):
        return parse_size(text)
    if not re.fullmatch(_NUMBER, text.strip()) or float(text) > 1e9:
        raise BadInput(f"{text!r} is not an amount of {resource}. Write it like {resource}=4.")
    return round(float(text) * 1000)


def plain_amount(resource: str, amount: float) -> float:
    """As JSON shows it."""
    plain = amount if resource in ("mem", "disk") else amount / 1000
    return int(plain) if plain == int(plain) else round(plain, 3)


def describe_amount(resource: str, amount: float) -> str:
    if resource in ("mem", "disk"):
        return f"{format_size(amount)} of {'memory' if resource == 'mem' else resource}"
    noun = {"cpus": "CPU", "gpus": "GPU"}.get(resource)
    return count_of(round(amount / 1000, 3), noun) if noun else f"{amount / 1000:g} {resource}"


def format_grams(grams: float) -> str:
    return f"{grams / 1000:,.1f} kg" if grams >= 1000 else f"{grams:.{0 if grams >= 10 else 2}f} g"
