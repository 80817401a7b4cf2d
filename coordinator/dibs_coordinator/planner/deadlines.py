"""Refuses a deadline that could not be met even on an empty cluster."""

from collections.abc import Iterable

from dibs_coordinator.core.model import Job
from dibs_coordinator.planner.reading import amounts_of
from dibs_shared.carbon import Load
from dibs_shared.errors import BadInput
from dibs_shared.moments import format_moment
from dibs_shared.units import format_duration


def check(job: Job, deadline: float, loads: Iterable[Load | None], now: float) -> None:
    """A cluster that does not answer, or has no nodes up, is taken to have room for all the tasks."""
    when, each = format_moment(deadline, now), amounts_of(job.ask.shape)
    if deadline <= now:
        raise BadInput(f"--deadline: {when} is past. Give a later one.")
    if job.ask.time is None:
        raise BadInput("--deadline needs --time, so that the planner can tell when the job must start.")
    room = max((load.room_for(each) if load else 0) or job.size for load in loads)
    waves = 1 if job.gang else -(-job.size // min(room, job.at_once or room))
    if now + waves * job.ask.time > deadline:
        needs = format_duration(waves * job.ask.time) + f", in {waves:,} waves of tasks" * (waves > 1)
        left = format_duration(deadline - now)
        raise BadInput(f"--deadline: {when} cannot be met. It is {left} away, and the job may take {needs}.")
