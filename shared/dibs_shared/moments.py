"""Dates and times as people and programs write them. What could mean two moments is refused."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import Literal

from dibs_shared.errors import BadInput

Order = Literal["dmy", "mdy"]
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,]\d{1,9})?)? ?([ap]m)?"
_ZONE = r" ?(z|utc|gmt|[+-]\d\d(?::?\d\d)?|[a-z_]+(?:/[\w+-]+){1,2})?"
_MOMENT = rf"(?:(.*?)(?:t|,? |_))??{_CLOCK}{_ZONE}"
_EXAMPLE = "Write it like 2027-03-05 09:00, with UTC, +01:00 or Europe/Berlin after it if need be."


def zone_named(name: str) -> tzinfo:
    if name.lower() in ("z", "utc", "gmt"):
        return UTC
    if match := re.fullmatch(r"([+-])([01]\d):?([0-5]\d)?", name):
        return timezone(int(f"{match[1]}1") * timedelta(hours=int(match[2]), minutes=int(match[3] or 0)))
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BadInput(f"{name[:50]!r} is not a time zone. Write it like UTC, +01:00 or Europe/Berlin.") from None


def order_shown_by(text: str) -> Order | None:
    """Where the date begins with a day and a month that cannot be taken for one another."""
    if match := re.match(r"\s*(\d{1,2})([/.-])(\d{1,2})\2\d", text):
        return "dmy" if int(match[1]) > 12 or match[2] == "." else "mdy" if int(match[3]) > 12 else None
    return None


def _date(text: str, order: Order | None) -> date:
    parts = re.split(r"[-/.,\s]+", text.strip(" .,"))
    named = [number for number, part in enumerate(parts[:2]) if part[:3] in _MONTHS]
    for number in named:
        parts[number] = str(_MONTHS.index(parts[number][:3]) + 1)
    first, second, third = map(int, parts)
    if len(parts[0]) == 4:
        return date(first, second, third)
    order = ("mdy", "dmy")[named[0]] if named else order or order_shown_by(text)
    if order is None and first != second:
        date(2000, first, second)
        raise BadInput(f"{text} is ambiguous: it could begin with the day or with the month. Write it like 2027-03-05.")
    year = third + 2000 * (third < 100)
    return date(year, first, second) if order == "mdy" else date(year, second, first)


def readings(text: str, zone: tzinfo | None, order: Order | None = None, today: date | None = None) -> list[datetime]:
    """One moment, or two in the hour that the end of summer time repeats. Without a zone, this machine's holds."""
    plain = " ".join(text.split()) if len(text) < 100 else ""
    try:
        if not (match := re.fullmatch(_MOMENT, plain, re.IGNORECASE | re.ASCII)):
            raise ValueError
        day, hour, minute, second, half, named_zone = match.groups()
        days_on = {"today": 0, "tomorrow": 1}.get((day or "today").lower())
        if (days_on is not None and today is None) or (half and not 0 < int(hour) <= 12):
            raise ValueError
        midnight = today + timedelta(days_on) if today and days_on is not None else _date(day.lower(), order)
        hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
        is_days_end = (hours, minute) == (24, "00")
        wall = datetime(*midnight.timetuple()[:3], 0 if is_days_end else hours, int(minute), int(second or 0))
        wall += timedelta(days=is_days_end)
        if not 1970 < wall.year < 3000:
            raise ValueError
    except (ValueError, OverflowError):
        raise BadInput(f"{text[:60]!r} is not a date with a time. {_EXAMPLE}") from None
    zone = zone_named(named_zone) if named_zone else zone
    moments = {datetime.fromtimestamp(wall.replace(tzinfo=zone, fold=fold).timestamp(), UTC) for fold in (0, 1)}
    if real := sorted(one for one in moments if one.astimezone(zone).replace(tzinfo=None) == wall):
        return real
    raise BadInput(f"{plain} does not exist there, as the clocks go forward then.")


def parse_moment(text: str, zone: tzinfo | None = None) -> datetime:
    """A time with no date is the next such time."""
    now = datetime.now(UTC)
    named = re.fullmatch(_MOMENT, " ".join(text[:100].split()), re.IGNORECASE | re.ASCII)
    today = now.astimezone(zone_named(named[6]) if named and named[6] else zone).date()
    found = readings(text, zone, today=today)
    if named and not named[1] and found[-1] <= now:
        found = readings(text, zone, today=today + timedelta(1))
    if len(found) > 1:
        offsets = " or ".join(
            one.astimezone(zone_named(named[6]) if named and named[6] else zone).strftime("%z") for one in found
        )
        raise BadInput(f"{text} is ambiguous, as the clocks go back then. Put {offsets} after the time.")
    return found[0]


def format_moment(at: float, now: float) -> str:
    """In this machine's zone, with the day unless it is today's."""
    moment, today = (datetime.fromtimestamp(one).astimezone() for one in (at, now))
    day = "" if moment.date() == today.date() else "%a " if 0 < at - now < 6 * 86400 else "%Y-%m-%d "
    return moment.strftime(f"{day}%H:%M %Z")
