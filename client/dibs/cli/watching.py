"""Commands that show jobs."""

import shlex
import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import click

from dibs.cli import display
from dibs.cli.main import complain
from dibs.client import Client
from dibs_shared.api import Footprint, JobDetail, JobInfo, Progress, State
from dibs_shared.options import flag_of
from dibs_shared.spec import OPTIONS, JobSpec
from dibs_shared.text import printable
from dibs_shared.units import count_of, format_duration, format_grams, format_size, parse_duration

PAGE = 50
_FAILURES_NAMED = 10
_MORE = {"oom": "--mem SIZE", "timeout": "--time TIME"}
_IN_ROWS = (
    *JobInfo.__struct_fields__,
    *("cwd", "deadline", "array", "tasks", "min_tasks", "disk", "time", "grace", "retries", "output"),
    *("after", "after_any", "after_fail"),
)


@click.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@display.json_option
def wait(ids: tuple[str, ...], as_json: bool) -> int:
    """Wait for jobs to end. Exits with 0 if all succeeded, else 1.

    \b
    Example:
      dibs wait 12 13
    """
    jobs = _wait_with_bar(ids) if sys.stderr.isatty() else Client().wait(ids)
    if as_json:
        display.print_json(jobs)
    bad = [job for job in jobs if job.state is not State.SUCCEEDED]
    for job in bad[:_FAILURES_NAMED]:
        complain(_outcome(job))
    if len(bad) > _FAILURES_NAMED:
        complain(f"{count_of(len(bad) - _FAILURES_NAMED, 'more job')} did not succeed; see `dibs ls --all`.")
    return 1 if bad else 0


def _outcome(job: JobInfo) -> str:
    ending = "was cancelled." if job.state is State.CANCELLED else f"failed ({job.reason}). {job.message}"
    return f"Job {display.id_of(job)} {ending}"


def _wait_with_bar(ids: tuple[str, ...]) -> list[JobInfo]:
    from rich import console, progress

    columns = (
        progress.SpinnerColumn(),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("tasks{task.description}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True)) as bar:
        line = bar.add_task("", visible=False)

        def draw(now: Progress) -> None:
            failed = f", [red]{now.failed:,} failed" if now.failed else ""
            bar.update(line, total=now.tasks, completed=now.ended, description=failed, visible=True)

        return Client().wait(ids, on_progress=draw)


@click.command()
@display.filter_options
@click.option("-a", "--all", is_flag=True, help="Ended jobs too.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help=f"Default: {PAGE}, or all with --json.")
@display.json_option
def ls(ids: tuple[str, ...], limit: int | None, as_json: bool, **filters: Any) -> None:
    """List the jobs that are waiting or running.

    \b
    Example:
      dibs ls --all --name fit
    """
    page = Client().page(ids, limit or (None if as_json or ids else PAGE), newest_first=filters["all"], **filters)
    jobs = page.jobs[::-1] if filters["all"] and not ids else page.jobs
    if as_json:
        display.print_json(jobs)
        return
    display.print_table(
        (
            "ID",
            "NAME",
            "USER",
            "CLUSTER",
            "QUEUE",
            "STATE",
            "REASON",
            "PRIORITY",
            "CPUS",
            "MEM",
            "GPUS",
            "TIME",
            "TASKS",
        ),
        (
            (
                *(display.id_of(job), display.short(job.name, 30), job.user, job.cluster, job.queue),
                *(job.state, _reason(job), job.priority or None),
                *(f"{job.cpus:g}", (job.mem and format_size(job.mem)) or None, f"{job.gpus:g}" if job.gpus else None),
                *(display.run_time(job), display.tasks_of(job)),
            )
            for job in jobs
        ),
    )
    if len(jobs) < page.total:
        which = "newest" if filters["all"] else "oldest"
        print(f"Showing the {which} {len(jobs):,} of {page.total:,} jobs. --limit N shows more, and --json all.")


def _reason(job: JobInfo) -> str | None:
    return f"exit {job.exit_code}" if job.reason == "exit" else job.reason


@click.command()
@click.argument("id")
@click.option("--env", is_flag=True, help="Print the job's environment instead.")
@display.json_option
def show(id: str, env: bool, as_json: bool) -> None:
    """Show a job, or one task: what it asked for, why it waits, and how it ended.

    \b
    Example:
      dibs show 12.3
    """
    shown = Client().environment(id) if env else Client().show(id)
    if as_json:
        display.print_json(shown)
    elif isinstance(shown, JobDetail):
        _print_job(shown)
    else:
        print("\n".join(printable(f"{name}={value}") for name, value in sorted(shown.items())))


def _other_options(job: JobDetail) -> Iterator[str]:
    """Those that are not at their defaults, and have no row of their own."""
    usual = JobSpec([])
    for name in OPTIONS:
        if name not in _IN_ROWS and (value := getattr(job, name, None)) not in (None, getattr(usual, name)):
            values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
            for one in values if isinstance(values, list) else [values]:
                yield flag_of(name) if one is True else f"{flag_of(name)} {one}"


def _footprint(found: Footprint) -> dict[str, object]:
    carbon = (
        "not known, as the grid's intensity then is not"
        if found.grams is None
        else f"about {format_grams(found.grams)} of CO2"
    )
    if found.grams is not None and found.grams_at_once is not None:
        carbon += f"; run at once on {found.at_once_on}, about {format_grams(found.grams_at_once)}"
    return {
        "est. energy": f"about {found.kwh:,.1f} kWh" if found.kwh >= 1 else f"about {found.kwh * 1000:.3g} Wh",
        "est. carbon": carbon,
    }


def _print_job(job: JobDetail) -> None:
    conditions = {"succeeds": job.after, "ends": job.after_any, "fails": job.after_fail}
    display.print_fields(
        {
            "job": f"{display.id_of(job)} ({job.name})",
            "user": job.user,
            "state": job.state + (f" ({job.reason})" if job.reason else ""),
            "": job.message,
            "exit code": job.exit_code,
            "tasks": display.tasks_of(job),
            "command": display.short(shlex.join(job.command), 2000),
            "folder": job.cwd,
            "queue": job.queue + (f", priority {job.priority}" if job.priority else ""),
            "cluster": job.cluster,
            "deadline": job.deadline and display.moment(datetime.fromisoformat(job.deadline).timestamp()),
            "array": job.array,
            "gang": job.tasks and f"{job.tasks} tasks, at least {job.min_tasks or job.tasks} at once",
            "gpus": f"{job.gpus:g}" if job.gpus else None,
            "disk": format_size(job.disk) if job.disk else None,
            "other options": " ".join(_other_options(job)),
            "cpus": f"{job.cpus:g}",
            "mem": format_size(job.mem) if job.mem else None,
            "time limit": job.time and format_duration(job.time),
            "grace": None if job.grace == parse_duration(JobSpec([]).grace) else format_duration(job.grace),
            "retries": job.retries or None,
            "after": display.short(", ".join(f"{id} {how}" for how, ids in conditions.items() for id in ids), 200),
            "output": job.output,
            "submitted": display.moment(job.submitted_at),
            "started": display.moment(job.started_at),
            "ended": display.moment(job.ended_at),
        }
        | (_footprint(job.carbon) if job.carbon else {})
        | {f"refused: {reason}": display.short(", ".join(nodes), 200) for reason, nodes in job.refusals.items()}
    )
    for advice in job.advice:
        print(advice)
    if job.state is State.FAILED and not job.cluster and (more := _MORE.get(job.reason or "")):
        print(f"To try again with more: dibs update {job.id} {more} && dibs requeue --failed {job.id}")
    if job.attempts:
        print()
        display.print_table(
            (
                "TASK",
                "ATTEMPT",
                "STATE",
                "REASON",
                "EXIT",
                "NODE",
                "PINNED",
                "TIME",
                "CPU TIME",
                "PEAK MEM",
                "NOW",
                "LINE",
                "NOTE",
            ),
            (
                (
                    *(one.task if job.array or job.tasks else None, one.attempt, one.state, one.reason, one.exit_code),
                    *(one.node, display.ranges(one.pinned), display.run_time(one)),
                    None if one.cpu_seconds is None else format_duration(one.cpu_seconds),
                    one.peak_mem and format_size(one.peak_mem),
                    one.used and f"{one.used.cpus:.1f} CPUs, {format_size(one.used.mem)}",
                    one.line and display.short(one.line, 60),
                    one.message if one.reason == "evicted" else None,
                )
                for one in job.attempts
            ),
        )


@click.command()
@click.argument("id")
@display.json_option
def why(id: str, as_json: bool) -> None:
    """Say what holds a job, who is ahead, when it should start, and what would start it now.

    \b
    Example:
      dibs why 12
    """
    display.print_why(Client().why(id), as_json)


@click.command()
@click.argument("id")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has ended.")
@click.option("--json", "as_json", is_flag=True, help='Print lines of {"task", "stderr", "text"}.')
def logs(id: str, follow: bool, as_json: bool) -> None:
    """Print a job's output; an array's, task by task.

    \b
    Example:
      dibs logs -f 12
    """
    client, printed = Client(), False
    chunks = client.output(id, follow)
    for data in display.as_json_lines(chunks) if as_json else (chunk.data for chunk in chunks):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        printed = True
    if not printed and (job := client.ls(id)[0]).reason in ("start-failed", "dependency"):
        complain(_outcome(job))
