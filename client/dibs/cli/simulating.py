"""`dibs simulate`."""

import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec

from dibs.cli import display
from dibs.client import Client
from dibs.traces.files import FORMATS, read_workload
from dibs.traces.history import read_history
from dibs.traces.pool import MAX_GPUS, Machine
from dibs_shared.errors import BadInput
from dibs_shared.options import read_several
from dibs_shared.scenario import MAX_CPUS, Summary
from dibs_shared.settings import Policy, changed_policy
from dibs_shared.text import printable
from dibs_shared.units import parse_duration, parse_size

MAX_POLICIES = 64
_BAR_STEP_SECONDS = 0.05


def _parsed_by(parse: Callable[[str], float]) -> Callable[[click.Context, click.Parameter, str | None], float | None]:
    def callback(_: click.Context, option: click.Parameter, text: str | None) -> float | None:
        try:
            return None if text is None else parse(text)
        except BadInput as error:
            raise BadInput(f"--{option.name}: {error}") from None

    return callback


@click.command()
@click.argument("file", required=False)
@click.option("--history", is_flag=True, help="Replay this cluster's ended jobs; with FILE, on its nodes or queues.")
@click.option("--policy", multiple=True, metavar="KEY=VALUE", help="As in `dibs policy`. Several values are compared.")
@click.option("--report", metavar="FILE.html", help="Draw the run on one self-contained page.")
@click.option("--events", is_flag=True, help="Print a line of JSON for each bind, evict and finish.")
@click.option("--until", metavar="TIME", callback=_parsed_by(parse_duration), help="Stop at this virtual time.")
@click.option("--format", type=click.Choice(FORMATS), help="Default: told from FILE; a pipe holds a scenario.")
@click.option("--cpus", type=click.IntRange(1, MAX_CPUS), metavar="N", help="The size of a trace's machine.")
@click.option("--gpus", type=click.IntRange(0, MAX_GPUS), metavar="N", help="Its GPUs.")
@click.option("--mem", metavar="SIZE", callback=_parsed_by(parse_size), help="Its memory. Default: not counted.")
@click.option("--seed", type=int, default=0, help="For breaking ties between nodes. Default 0.")
@display.json_option
def simulate(
    file: str | None,
    history: bool,
    policy: tuple[str, ...],
    report: str | None,
    events: bool,
    until: float | None,
    format: str | None,
    seed: int,
    as_json: bool,
    **size: int | None,
) -> None:
    """Run work through the real scheduler, under a virtual clock.

    FILE is a scenario, a log in the Standard Workload Format, or the output of `sacct --parsable2`.

    \b
    Examples:
      dibs simulate examples/lab.yaml --policy placement=pack
      dibs simulate KTH-SP2.swf.gz --policy preset=easy,default --report kth.html
      dibs simulate --history --policy age=1d,3d
    """
    from dibs_coordinator.simulator.experiment import Setup, try_policies

    changes = _combinations(policy)
    if events and len(changes) > 1:
        raise BadInput("--events tells of one run, but --policy asks for several. Give each key one value.")
    if report is not None:
        _check_report_path(Path(report), file)
    if history and (format or any(value is not None for value in size.values())):
        raise BadInput("--format, --cpus, --gpus and --mem are for a trace, not for --history. Drop them.")
    if history:
        scenario, base = read_history(Client(), file)
    elif file is not None:
        scenario, base = read_workload(file, format, Machine(**size)), Policy()
    else:
        raise BadInput("Give a FILE to simulate, or --history.")

    setup = Setup(scenario, seed, math.inf if until is None else until, events, bool(report))
    with _progress_bar() as show:
        outcomes = try_policies(setup, [changed_policy(base, change) for change in changes], show)
    for outcome, change in zip(outcomes, changes, strict=True):
        outcome.summary.policy = ",".join(map("=".join, change.items()))
    if report:
        from dibs_coordinator.simulator.report import page

        Path(report).write_text(
            page("This cluster's history" if history else os.path.basename(str(file)), outcomes), "utf-8"
        )
    summaries = [outcome.summary for outcome in outcomes]
    if events:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines([*outcomes[0].events, *summaries * as_json]))
    elif as_json:
        display.print_json(summaries if len(summaries) > 1 else summaries[0])
    else:
        _print(summaries)


def _combinations(words: tuple[str, ...]) -> list[dict[str, str]]:
    """`a=1,2 b=3` and `a=1 a=2 b=3` both give a=1,b=3 and a=2,b=3."""
    values: dict[str, dict[str, None]] = {}
    for word in words:
        key = ""
        for part in read_several(word):
            named, equals, value = map(str.strip, part.rpartition("="))
            if not (key := named.lower().replace("-", "_") if equals else key):
                raise BadInput(f"--policy: {part!r} is not KEY=VALUE. Write it like preset=easy.")
            changed_policy(Policy(), {key: value})
            values.setdefault(key, {})[value] = None
    if (count := math.prod(map(len, values.values()))) > MAX_POLICIES:
        raise BadInput(f"--policy: that makes {count:,} policies, and the limit is {MAX_POLICIES}. Give fewer values.")
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*values.values())]


def _check_report_path(path: Path, file: str | None) -> None:
    """Before the run, which may be long."""
    if path.is_dir() or not path.parent.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise BadInput(f"--report: cannot write {path}. Name a file in a folder that you may write in.")
    if file and path.resolve() == Path(file).resolve():
        raise BadInput(f"--report: that would overwrite {file}. Name another file.")


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None] | None]:
    """On a terminal only, and gone when the run is over."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    columns = (progress.SpinnerColumn(), progress.BarColumn(), progress.TaskProgressColumn())
    with progress.Progress(
        *columns, progress.TimeElapsedColumn(), console=console.Console(stderr=True), transient=True
    ) as bar:
        line, due_at = bar.add_task("", total=1), 0.0

        def show(part: float) -> None:
            nonlocal due_at
            if (now := time.monotonic()) > due_at:
                due_at = now + _BAR_STEP_SECONDS
                bar.update(line, completed=part)

        yield show


def _print(summaries: list[Summary]) -> None:
    from dibs_coordinator.simulator import tables

    for remark in tables.remarks(summaries[0]):
        print(printable(remark))
    if len(summaries) > 1:
        header, rows = tables.comparison(summaries)
        display.print_table([name.upper() for name in header], rows)
    else:
        fields: dict[str, object] = dict(tables.figures(summaries[0]))
        fields = {"jobs": f"{fields.pop('finished')} finished"} | fields
        display.print_fields(fields | {f"{printable(name)} waits": why for name, why in summaries[0].waiting.items()})
