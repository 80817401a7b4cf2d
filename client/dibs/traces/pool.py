"""A log says how much each job took, but not where. So it is replayed on one pool: a node as big as the machine."""

from collections import Counter
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from dibs_shared.errors import BadInput
from dibs_shared.scenario import MAX_CPUS, Scenario, SimulatedJobs, SimulatedNodes
from dibs_shared.spec import JobSpec
from dibs_shared.units import count_of, format_size, parse_duration

MAX_GPUS = 10_000
# Logs write "no limit" as a huge number of seconds.
_LONGEST_LIMIT = parse_duration("3650d")


class Machine(NamedTuple):
    cpus: int | None = None
    gpus: int | None = None
    mem: int | None = None


class LoggedJob(Struct, order=True, gc=False):
    """The order of the fields is that of submission, so the order of a log's rows does not matter."""

    at: float
    number: int
    name: str
    user: str
    runs: float  # This and the next two are 0 where the log does not say.
    limit: float
    cpus: int
    line: int
    gpus: int = 0
    mem: int = 0
    started_at: float | None = None


class Log(NamedTuple):
    jobs: list[LoggedJob]
    cpus: int | None = None
    needs_limits: bool = False  # Whether a job without one is a gap in the record.
    unfinished: int = 0


def on_one_pool(path: str, log: Log, given: Machine) -> Scenario:
    """Filters the jobs as Gaussier et al. did (SC 2015), so that results compare with published ones."""
    if not log.jobs:
        raise BadInput(f"{path} holds no job that has ended.")
    notes: list[str] = []
    cpus = given.cpus or log.cpus or _most_in_use(path, log.jobs, "cpus", notes)
    gpus = _most_in_use(path, log.jobs, "gpus", notes) if given.gpus is None else given.gpus
    if cpus > MAX_CPUS or gpus > MAX_GPUS:
        raise BadInput(f"{path}: its machine is over the limit of {MAX_CPUS:,} CPUs and {MAX_GPUS:,} GPUs.")
    needs_limits = log.needs_limits and any(job.limit for job in log.jobs)
    if log.needs_limits and not needs_limits:
        notes.append("No job has a requested time, so all run without a limit.")

    spec_for, jobs, dropped = cache(_spec), [], Counter({"not ended": log.unfinished})
    for job in sorted(log.jobs):
        if not job.runs:
            dropped["no run time"] += 1
        elif needs_limits and not job.limit:
            dropped["no requested time"] += 1
        elif not job.cpus:
            dropped["no size"] += 1
        elif job.cpus > cpus or job.gpus > gpus or job.mem > (given.mem or job.mem):
            dropped["bigger than the machine"] += 1
        else:
            spec = spec_for(job.cpus, job.gpus, job.mem if given.mem else 0, job.limit)
            runs = min(job.runs, job.limit or job.runs)
            jobs.append(SimulatedJobs(spec, f"{path}, line {job.line}", {}, job.at, runs, job.user, None, job.name))
    if not jobs:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in (+dropped).items())
        raise BadInput(f"{path}: every job was dropped ({reasons}).")
    node = SimulatedNodes("machine", cpus=cpus, gpus=gpus)
    node.mem = f"{given.mem >> 10}K" if given.mem else node.mem
    size = [count_of(cpus, "CPU"), gpus and count_of(gpus, "GPU"), given.mem and format_size(given.mem)]
    notes.insert(0, f"The machine is one pool of {' and '.join(map(str, filter(None, size)))}.")
    return Scenario([node], [], jobs, dropped=dict(+dropped), notes=notes)


def _spec(cpus: int, gpus: int, mem: int, limit: float) -> JobSpec:
    time = f"{limit:f}s" if 0 < limit < _LONGEST_LIMIT else None
    return JobSpec(["job"], cpus=cpus, gpus=gpus, mem=f"{mem >> 10}K" if mem else None, time=time, grace="0s")


def _most_in_use(path: str, jobs: list[LoggedJob], resource: str, notes: list[str]) -> int:
    users = [job for job in jobs if getattr(job, resource) and job.runs]
    if not users:
        return 0
    changes = sorted(
        change
        for job in users
        if job.started_at is not None
        for change in ((job.started_at, getattr(job, resource)), (job.started_at + job.runs, -getattr(job, resource)))
    )
    if not changes:
        raise BadInput(f"{path} does not say how many {resource[:3].upper()}s the machine has. Give --{resource} N.")
    notes.append(f"Without --{resource}, it has the most that the log shows in use at once.")
    most: int = max(accumulate(amount for _, amount in changes))
    return most
