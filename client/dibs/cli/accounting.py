"""`dibs usage`."""

from typing import Any

import click
from msgspec.structs import astuple

from dibs.cli import display
from dibs.client import Client
from dibs_shared.errors import BadInput
from dibs_shared.text import printable
from dibs_shared.units import format_figure, format_grams
from dibs_shared.usage import UsageReport, UsageRow

_HEADER = (
    *("PERIOD", "USER", "QUEUE", "JOBS", "TASKS", "CPU HOURS", "CPU USE", "MEM GIB-HOURS", "MEM USE"),
    *("GPU HOURS", "GPU USE", "KWH", "CO2"),
)


@click.command()
@click.option(
    "--by", multiple=True, metavar="WHAT", help="user, queue, and day, week, month or year. Default: user,queue."
)
@click.option("--since", metavar="DAY", help="Such as 2027-03-05, 2027-03, today or 30d. Default: ever.")
@click.option("--until", metavar="DAY", help="It is included.")
@click.option("--user", metavar="USER", help="Only this user's use.")
@click.option("--queue", metavar="QUEUE", help="Only this queue's.")
@display.json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print the rows as CSV.")
def usage(by: tuple[str, ...], as_json: bool, as_csv: bool, **filters: Any) -> None:
    """Total the CPU, memory and GPU hours, their efficiency and their carbon, and name the biggest waste.

    \b
    Examples:
      dibs usage --since 30d
      dibs usage --by queue,month --csv
    """
    if as_json and as_csv:
        raise BadInput("--json and --csv cannot go together. Give one.")
    report = Client().usage(by or ("user", "queue"), **filters)
    if as_json:
        display.print_json(report)
    elif as_csv:
        display.print_csv(UsageRow.__struct_fields__, map(astuple, report.rows))
    elif report.rows:
        _print_report(report)
    else:
        print("Nothing ran then." if any(filters.values()) else "Nothing has run yet.")


def _print_report(report: UsageReport) -> None:
    rows, total = list(map(_cells, report.rows)), report.total
    if len(rows) > 1:
        rows.append(_cells(total))
        rows[-1][next(column for column, cell in enumerate(rows[0]) if cell)] = "total"
    display.print_table(_HEADER, rows)
    if total.grams is not None and total.kwh_unknown_carbon > total.kwh / 100:
        print(f"\nCO2 leaves out {total.kwh_unknown_carbon / total.kwh:.0%} of the energy, whose grid is not known.")
    if report.waste:
        print("\nThe biggest waste:", *(f"  {printable(one.text)}" for one in report.waste), sep="\n")


def _cells(row: UsageRow) -> list[str | None]:
    cells = [row.period, row.user, row.queue, f"{row.jobs:,}", f"{row.tasks:,}"]
    for hours, share in (
        (row.cpu_hours, row.cpu_efficiency),
        (row.mem_gib_hours, row.mem_efficiency),
        (row.gpu_hours, row.gpu_efficiency),
    ):
        cells += format_figure(hours) if hours else None, None if share is None else f"{share:.0%}"
    return [*cells, format_figure(row.kwh), None if row.grams is None else format_grams(row.grams)]
