"""Reads a CSV file of times and grams of CO2 for a kWh, as services export it and spreadsheets save it."""

import csv
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from itertools import pairwise, takewhile

from dibs.jobfile import read_file
from dibs_shared.carbon import MAX_GRAMS_PER_KWH, MAX_POINTS, Series
from dibs_shared.errors import BadInput
from dibs_shared.moments import Order, order_shown_by, readings, zone_named

_MAX_BYTES = 128 << 20
_ROWS_LOOKED_AT = 100
_NOT_KNOWN = ("", "-", "na", "n/a", "nan", "null", "none", "#n/a")
_DATE = re.compile(r"\d{1,4}([-/.] ?| )(\d{1,2}|[a-z]{3,9})([-/.] ?|,? )\d{1,4}|[a-z]{3,9}\.? \d{1,2},? \d{4}", re.I)
_CLOCK = re.compile(r"\d{1,2}:\d\d")
_MAY_BE_THOUSANDS = re.compile(r"[1-9][.,]\d{3}")
Row = tuple[int, list[str]]


def read_source(path: str | os.PathLike[str] | None, time_zone: str | None, column: str | None) -> Series | None:
    if path is None and (time_zone or column):
        raise BadInput("--time-zone and --column describe the file of --intensity. Give that too.")
    return None if path is None else read_intensity(os.fspath(path), zone_named(time_zone or "UTC"), column)


def read_intensity(path: str, zone: tzinfo = UTC, column: str | None = None) -> Series:
    """`zone` is that of times that name none."""
    data = read_file(path, _MAX_BYTES)
    if b"\0" in data:
        raise BadInput(f"{path} holds NUL bytes, as UTF-16 does. Save it as CSV in UTF-8.")
    rows = _rows(path, data.decode("utf-8-sig", "replace").splitlines())
    first = next((number for number, (_, cells) in enumerate(rows) if _looks_like_data(cells)), None)
    if first is None:
        raise BadInput(f"{path} has no row with a time and a number. Write them like: 2027-03-05 09:00,210")
    cells = rows[first][1]
    at = next(number for number, cell in enumerate(cells) if _DATE.match(cell))
    above = list(takewhile(lambda row: len(row[1]) > 1, reversed(rows[:first])))
    first -= len(unreadable := list(takewhile(lambda row: _DATE.match("".join(row[1][at : at + 1])), above)))
    # Names may have a row of units beneath them.
    headers = [row[1] for row in above[len(unreadable) :][:2]]
    header, rows = max(headers, key=lambda names: sum(len(name) > 2 for name in names), default=[]), rows[first:]
    has_clock_apart = not _CLOCK.search(cells[at]) and any(_CLOCK.match(cell) for cell in cells[at + 1 : at + 2])
    value = _value_column(path, header, cells, at + has_clock_apart, column)
    rows = [row for row in rows if row[1] != header]  # Exports are joined end to end.
    if len(rows) > MAX_POINTS:
        raise BadInput(f"{path} has {len(rows):,} rows, and the limit is {MAX_POINTS:,}. Keep the later ones.")
    points = list(_points(path, rows, slice(at, at + 1 + has_clock_apart), value, zone))
    if not points:
        raise BadInput(f"{path} has no value in its column {header[value] if header else value + 1}.")
    return Series.of(_past_midnight(points, zone))


def _rows(path: str, lines: list[str]) -> list[Row]:
    sample = [line for line in lines[:_ROWS_LOOKED_AT] if _DATE.search(line)]
    # A comma may be a decimal one, so it separates only where nothing else does.
    separator = next(
        (
            one
            for one in "\t;|"
            if sample
            and all(one in line for line in sample)
            and _looks_like_data(sample[0].replace('"', "").split(one))
        ),
        ",",
    )
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise BadInput(f"{path}, line {reader.line_num}: {error}.") from None
    return [row for row in rows if any(row[1]) and not row[1][0].startswith("#")]


def _looks_like_data(cells: list[str]) -> bool:
    dates = [cell for cell in map(str.strip, cells) if _DATE.match(cell) and len(cell) < 50]
    return bool(dates) and not re.search(r",\s*[\d.]+$", dates[0]) and any(_number(cell) is not None for cell in cells)


def _number(cell: str) -> float | None:
    match = re.fullmatch(r"\+?(-?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d{1,2})?)", cell.strip(), re.I | re.ASCII)
    return float(match[1].replace(",", ".")) if match else None


def _value_column(path: str, header: list[str], cells: list[str], after: int, wanted: str | None) -> int:
    names = [name.lower() for name in header]
    if wanted:
        exact = [number for number, name in enumerate(names) if name == wanted.lower()]
        found = exact or [number for number, name in enumerate(names) if wanted.lower() in name]
    else:
        # Lifecycle figures are the services' own default, and what was measured is better than what was forecast.
        tests = (
            r"intensity.*(lca|life ?cycle)",
            r"^(?!.*(forecast|index)).*(intensity|actual)",
            r"intensity|co2|co₂|carbon|gram",
        )
        found = next(filter(None, ([n for n, name in enumerate(names) if re.search(test, name)] for test in tests)), [])
        found = found or [number for number, cell in enumerate(cells) if number > after and _number(cell) is not None]
        found = found or [number for number, cell in enumerate(cells) if _number(cell) is not None]
    if len(found) != 1:
        fix = (
            f"Choose one with --column: {', '.join(filter(None, header))[:300]}"
            if header
            else "Keep one, or add a header"
        )
        raise BadInput(f"{path}: {'several columns' if found else 'no column'} could be the intensity. {fix}.")
    if header and any(cells[len(header) :]):
        raise BadInput(f"{path} has more cells than its header has names. With decimal commas, separate by semicolons.")
    return found[0]


def _points(path: str, rows: list[Row], times: slice, value: int, zone: tzinfo) -> Iterator[tuple[int, float, float]]:
    orders = {order_shown_by(" ".join(cells[times])) for _, cells in rows} - {None}
    order: Order | None = orders.pop() if len(orders) == 1 else None
    seen: dict[float, tuple[int, float | None]] = {}
    is_falling = False
    figures = ("".join(cells[value : value + 1]) for _, cells in rows)
    decimal_marks = {mark for cell in figures if not _MAY_BE_THOUSANDS.fullmatch(cell) for mark in ".," if mark in cell}
    for line, cells in rows:
        try:
            text, cell = " ".join(cells[times]), "".join(cells[value : value + 1])
            if (grams := _number(cell)) is None and cell.lower() not in _NOT_KNOWN:
                raise BadInput(f"{cell[:40]!r} is not a number of grams.")
            if _MAY_BE_THOUSANDS.fullmatch(cell) and cell[1] not in decimal_marks:
                raise BadInput(f"{cell} could be thousands or a fraction. Write {cell[0]}{cell[2:]}, or {cell}0.")
            if grams is not None and not 0 <= grams <= MAX_GRAMS_PER_KWH:
                raise BadInput(f"{cell} is out of range. Give grams of CO2 for a kWh, 0 to {MAX_GRAMS_PER_KWH:,}.")
            if not any(map(str.isdigit, text)):
                raise BadInput(f"{text[:40]!r} is not a date with a time. Remove the row, or put # before it.")
            # A spreadsheet leaves out a time of midnight.
            moments = [
                one.timestamp() for one in readings(text if _CLOCK.search(text) else f"{text} 00:00", zone, order)
            ]
            # In the hour that comes twice, the order of the rows tells which is meant.
            at = next((one for one in moments[:: -1 if is_falling else 1] if one not in seen), moments[0])
            is_falling = at < next(reversed(seen), at) if len(moments) == 1 else is_falling
            if seen.setdefault(at, (line, grams))[1] != grams:
                raise BadInput(
                    f"line {seen[at][0]} has another value for {text}. If these are local times, give --time-zone."
                )
        except BadInput as error:
            raise BadInput(f"{path}, line {line}: {error}") from None
        if grams is not None:
            yield line, at, grams


def _past_midnight(points: list[tuple[int, float, float]], zone: tzinfo) -> list[tuple[float, float]]:
    """Some files of one day go on past midnight without changing the date."""
    falls = [number for number, (one, later) in enumerate(pairwise(points), 1) if later[1] < one[1]]
    is_one_day = (
        len({datetime.fromtimestamp(at, zone).date() for _, at, _ in points[:: max(1, len(points) // 500)]}) == 1
    )
    wraps = (
        is_one_day
        and len(falls) == 1
        and len(points) > 2
        and points[-1][1] < points[0][1]
        and points[falls[0] - 1][1] - points[falls[0]][1] >= 20 * 3600
    )
    return [(at + 86400 * (wraps and number >= falls[0]), grams) for number, (_, at, grams) in enumerate(points)]
