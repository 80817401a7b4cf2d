"""`dibs simulate`."""

import sys

import click
import msgspec

from dibs.cli import display
from dibs.scenariofile import read_scenario
from dibs_shared.errors import BadInput
from dibs_shared.options import read_pairs
from dibs_shared.settings import Policy, changed_policy
from dibs_shared.units import format_duration, parse_duration


@click.command()
@click.argument("file")
@click.option("--events", is_flag=True, help="Print a line of JSON for each bind, evict and finish.")
@click.option("--until", metavar="TIME", help="Stop at this virtual time.")
@click.option("--policy", multiple=True, metavar="KEY=VALUE", help="As `dibs policy` takes them.")
@click.option("--seed", type=int, default=0, help="For breaking ties between nodes. Default 0.")
@display.json_option
def simulate(file: str, events: bool, until: str | None, policy: tuple[str, ...], seed: int, as_json: bool) -> None:
    """Run a scenario through the real scheduler, under a virtual clock. It needs no cluster.

    \b
    Example:
      dibs simulate examples/lab.yaml --policy placement=pack
    """
    from dibs_coordinator.simulator.simulation import Simulation

    try:
        stop_at = float("inf") if until is None else parse_duration(until)
    except BadInput as error:
        raise BadInput(f"--until: {error}") from None
    simulation = Simulation(read_scenario(file), changed_policy(Policy(), read_pairs(policy)), seed, events)
    simulation.run(stop_at)
    summary = simulation.summary()
    if events:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines([*simulation.events, *[summary] * as_json]))
    elif as_json:
        display.print_json(summary)
    else:
        display.print_fields(
            {
                "jobs": f"{summary.finished:,} of {summary.jobs:,} finished",
                "makespan": format_duration(summary.makespan_s),
                "wait": f"{format_duration(summary.mean_wait_s)} mean, {format_duration(summary.max_wait_s)} longest",
                "slowdown": f"{summary.mean_bounded_slowdown:.2f} (mean, bounded)",
                "CPUs in use": f"{summary.utilization:.1%}",
                "GPUs in use": f"{summary.gpu_utilization:.1%}" if summary.gpu_utilization else None,
                "evictions": summary.evictions,
            }
            | {f"{name} waits": why for name, why in summary.waiting.items()}
        )
