"""`dibs cluster` and `dibs plan`."""

import shutil
import time
from typing import Any

import click

from dibs.cli import display
from dibs.cli.main import complain
from dibs.cli.params import given, params_for, read_secret
from dibs.client import Client
from dibs_shared.carbon import CLUSTER_OPTIONS, ClusterInfo, PlanInfo, PlannedJob
from dibs_shared.errors import BadInput
from dibs_shared.moments import format_moment
from dibs_shared.options import flag_of
from dibs_shared.text import printable
from dibs_shared.units import format_grams

_BARS = "▁▂▃▄▅▆▇█"
_SLOT_SECONDS, _JOBS_SHOWN = 1800, 50


@click.group()
def cluster() -> None:
    """Tell the planner of other clusters, and of each one's grid. This one is `local`.

    \b
    Example:
      dibs cluster set local --zone GB
    """


def _options() -> list[click.Parameter]:
    return [
        click.Option(["--token"], metavar="TOKEN", help="From `dibs token create --user NAME` there; - reads it."),
        click.Option(["--intensity"], metavar="FILE.csv", help="Times and grams of CO2 for a kWh, in place of --zone."),
        click.Option(["--time-zone"], metavar="ZONE", help="Of the file's times that name none. Default UTC."),
        click.Option(["--column"], metavar="NAME", help="The file's column of intensity, if that is not plain."),
        *params_for(CLUSTER_OPTIONS, CLUSTER_OPTIONS),
    ]


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {
        key: read_secret(flag_of(key), one_line=True) if value == "-" and key in ("token", "api_key") else value
        for key, value in given(options).items()
    }


def _tell(info: ClusterInfo) -> None:
    if info.intensity is not None and info.forecast_until:
        until = format_moment(info.forecast_until, time.time())
        complain(f"{info.name}: {info.intensity:.0f} g/kWh now, with a forecast until at least {until}.")
    if info.note:
        complain(f"{info.name}: {info.note}")


@cluster.command(params=_options())
@click.argument("name")
@click.argument("text", required=False, metavar="[TOKEN]")
def add(name: str, text: str | None, **options: Any) -> None:
    """Let jobs run on another dibs cluster. With an admin's token anyone's may, and otherwise only that user's.

    \b
    Example:
      ssh north dibs token create --user $USER | dibs cluster add north - --zone GB --gpu-watts 400
    """
    if not (token := text or options.pop("token")):
        raise BadInput(f"Give a token from `dibs token create --user NAME` on {name}.")
    _tell(Client().add_cluster(name, **_given(options | {"token": token})))


@cluster.command("set", params=_options())
@click.argument("name")
def change(name: str, **options: Any) -> None:
    """Change a cluster's grid, power figures or token. `none` takes a zone away.

    \b
    Examples:
      dibs cluster set local --zone GB:RG10
      dibs cluster set local --intensity forecast.csv --time-zone Europe/Berlin
    """
    _tell(Client().set_cluster(name, **_given(options)))


@cluster.command()
@click.argument("name")
@click.option(
    "--force", is_flag=True, help="Even with jobs there, which end here as node-lost and are left as they are."
)
def remove(name: str, force: bool) -> None:
    """Forget a cluster.

    \b
    Example:
      dibs cluster remove north
    """
    Client().remove_cluster(name, force)


@cluster.command("ls")
@display.json_option
def list_clusters(as_json: bool) -> None:
    """List the clusters, with their load and their grids' intensity now.

    \b
    Example:
      dibs cluster ls
    """
    clusters = Client().clusters()
    if as_json:
        display.print_json(clusters)
        return
    display.print_table(
        ("NAME", "STATE", "ADDRESS", "CPUS", "GPUS", "ZONE", "SOURCE", "G/KWH", "NOTE"),
        (
            (
                *(
                    one.name,
                    one.state,
                    one.address,
                    f"{one.cpus_requested:g}/{one.cpus:g}",
                    f"{one.gpus:g}" if one.gpus else None,
                ),
                *(one.zone, one.source, None if one.intensity is None else f"{one.intensity:.0f}", one.note),
            )
            for one in clusters
        ),
    )


@click.command()
@display.json_option
def plan(as_json: bool) -> None:
    """Draw each cluster's forecast, and when and where flexible jobs are to start.

    \b
    Example:
      dibs plan
    """
    found = Client().plan()
    if as_json:
        display.print_json(found)
        return
    _draw(found)
    now = time.time()
    if found.jobs:
        header = "ID", "NAME", "USER", "CLUSTER", "START", "STOPS", "DUE", "EST. CO2", "IF RUN AT ONCE"
        display.print_table(header, (_job_row(job, now) for job in found.jobs[:_JOBS_SHOWN]))
    else:
        print("No job is waiting for the planner. --deadline and --cluster give it one.")
    if len(found.jobs) > _JOBS_SHOWN:
        print(f"Showing the first {_JOBS_SHOWN} of {len(found.jobs):,} jobs. --json lists all.")
    for note in found.notes:
        print(printable(note))


def _job_row(job: PlannedJob, now: float) -> tuple[object, ...]:
    start = "now" if job.start_at <= now else format_moment(job.start_at, now)
    grams = (None if one is None else format_grams(one) for one in (job.grams, job.grams_at_once))
    due = job.deadline and format_moment(job.deadline, now)
    return job.id, display.short(job.name, 30), job.user, job.cluster, start, len(job.pieces) - 1 or None, due, *grams


def _draw(plan: PlanInfo) -> None:
    """One column for each half hour, with all clusters on one scale, and the number of starts beneath."""
    drawn = [one for one in plan.clusters if any(grams is not None for grams in one.forecast)]
    if not drawn:
        return
    left = max(len(one.name) for one in drawn) + 2
    known = max(slot + 1 for one in drawn for slot, grams in enumerate(one.forecast) if grams is not None)
    width = min(known, max(24, shutil.get_terminal_size((120, 24)).columns - left - 18))
    values = [grams for one in drawn for grams in one.forecast[:width] if grams is not None]
    low, spread = min(values), max(values) - min(values) or 1
    clock = [time.localtime(plan.forecast_from + slot * _SLOT_SECONDS) for slot in range(width)]
    axis = ""
    for slot, at in enumerate(clock):
        if at.tm_min < 30 and at.tm_hour % 6 == 0 and len(axis) <= slot:
            axis = axis.ljust(slot) + time.strftime("|%H:%M" if at.tm_hour else "|%a", at)
    print(" " * left + axis)
    for one in drawn:
        own = [grams for grams in one.forecast[:width] if grams is not None]
        bars = "".join(
            " " if grams is None else _BARS[round(7 * (grams - low) / spread)] for grams in one.forecast[:width]
        )
        print(f"{one.name:{left}}{bars}  {min(own):.0f}-{max(own):.0f} g/kWh")
        slots = [
            max(0, int((job.start_at - plan.forecast_from) // _SLOT_SECONDS))
            for job in plan.jobs
            if job.cluster == one.name
        ]
        marks = "".join(
            " " if not (count := slots.count(slot)) else str(count) if count < 10 else "+" for slot in range(width)
        )
        if marks.strip():
            print(f"{'':{left}}{marks}  starts")
    print()
