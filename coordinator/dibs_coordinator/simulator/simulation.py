"""Runs a scenario. The only thing here that the core does not know is how long each task really takes."""

import itertools
import signal
from collections.abc import Callable
from heapq import heappop, heappush
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct, structs

from dibs_coordinator.core import events, scheduler
from dibs_coordinator.core.admission import Admitter
from dibs_coordinator.core.cluster import NEVER, Cluster
from dibs_coordinator.core.model import Job, Node, Slot, Span
from dibs_coordinator.core.reasons import Explainer
from dibs_shared import link
from dibs_shared.errors import BadInput, DibsError
from dibs_shared.scenario import MAX_JOBS, MAX_NODES, Happening, Scenario, SimulatedJobs, SimulatedNodes, Summary
from dibs_shared.settings import NodeSettings, Policy
from dibs_shared.spec import JobSpec
from dibs_shared.units import parse_size

# Slowdown counts a shorter job as this long, so that tiny jobs do not swamp the mean.
_SLOWDOWN_BOUND_SECONDS = 10
_WAITING_NAMED = 10

Sample = tuple[float, float, float, float, int]  # From, until; the parts of the CPUs and GPUs in use; jobs waiting.


class _Known(NamedTuple):
    job: Job
    spec: JobSpec
    runs: float


class Stretch(Struct, gc=False):
    """One run of one task."""

    slot: Slot
    job: int
    position: int
    started_at: float
    ended_at: float = NEVER
    is_evicted: bool = False


class Simulation:
    def __init__(
        self, scenario: Scenario, policy: Policy, seed: int = 0, keep_events: bool = True, keep_course: bool = False
    ) -> None:
        self.cluster, self.now = Cluster(seed, leasing=False), 0.0
        self.events: list[Happening] = []
        self.jobs: dict[int, _Known] = {}
        self.stretches: list[Stretch] = []
        self.samples: list[Sample] = []
        self._scenario, self._keep_events, self._keep_course = scenario, keep_events, keep_course
        self._agenda: list[tuple[float, int, Callable[..., None], tuple[object, ...]]] = []
        self._numbers = itertools.count()
        self._admitter = Admitter(self.cluster)
        self._ids_by_name: dict[str, list[int]] = {}
        self._running: dict[int, Stretch] = {}  # By lease.
        self._evictions = self._refused = self._millicpus = self._milligpus = 0
        self._used, self._offered = [0.0, 0.0], [0.0, 0.0]  # CPU and GPU time, in thousandths.
        self.tasks_ended = 0
        self._total = sum(jobs.count or 1 for jobs in scenario.jobs)
        if self._total > MAX_JOBS or sum(nodes.count or 1 for nodes in scenario.nodes) > MAX_NODES:
            raise BadInput(f"A scenario may have {MAX_JOBS:,} jobs and {MAX_NODES:,} nodes.")
        if len({queue.name for queue in scenario.queues}) < len(scenario.queues):
            raise BadInput("Two queues of the scenario have the same name. Rename one.")

        self.handle(events.PolicyChanged(policy))
        self.handle(events.QueuesChanged(scenario.queues))
        for nodes in scenario.nodes:
            self._add_nodes(nodes)
        # Only the next submission is on the agenda, which keeps that short.
        self._arrivals = iter(sorted(zip(scenario.jobs, itertools.count(1)), key=lambda pair: pair[0].at))
        self._arrival_number = next(self._numbers)
        self._expect_arrival()

    def at(self, time: float, action: Callable[..., None], *arguments: object) -> None:
        heappush(self._agenda, (time, next(self._numbers), action, arguments))

    def handle(self, event: events.Event) -> None:
        scheduler.handle(self.cluster, event, self.now)

    def run(self, until: float = NEVER, after_each_step: Callable[[], None] | None = None) -> None:
        """Until nothing more can happen."""
        agenda, cluster = self._agenda, self.cluster
        while (
            time := self.now if cluster.round_due else min(agenda[0][0] if agenda else NEVER, cluster.wake_at)
        ) < NEVER:
            if time > until:
                self._advance(until)
                return
            self._advance(time)
            while agenda and agenda[0][0] <= time:
                _, _, action, arguments = heappop(agenda)
                action(*arguments)
            self._decide()
            if after_each_step:
                after_each_step()

    def _advance(self, time: float) -> None:
        if time > self.now and self.cluster.jobs:
            totals, seconds, used, offered = self.cluster.nodes.totals, time - self.now, self._used, self._offered
            used[0] += seconds * self._millicpus
            used[1] += seconds * self._milligpus
            offered[0] += seconds * totals["cpus"]
            offered[1] += seconds * totals["gpus"]
            if self._keep_course:
                cpus, gpus = self._millicpus / (totals["cpus"] or 1), self._milligpus / (totals["gpus"] or 1)
                self.samples.append((self.now, time, cpus, gpus, len(self.cluster.waiting)))
        self.now = time

    def _decide(self) -> None:
        effects = scheduler.decide(self.cluster, self.now)
        for _, command in effects.commands:
            if isinstance(command, link.Evict):
                self._evict(command)
        for slot, leases in effects.binds.values():
            self._start(slot, leases[0])

    def _add_nodes(self, nodes: SimulatedNodes) -> None:
        settings = NodeSettings(nodes.labels, nodes.taints, nodes.resources)
        hardware = _hardware(nodes)
        for name in _names(nodes.name, nodes.count):
            if name in self.cluster.nodes.rows:
                raise BadInput(f"Two nodes of the scenario are named {name}. Rename one, or give a count.")
            connected = events.NodeConnected(Node(name, "", "", hardware, settings))
            self.handle(connected)
            if nodes.at:
                self.handle(events.NodeSilent(name))  # Known already, so that jobs for it are let in.
                self.at(nodes.at, self.handle, connected)
            if nodes.until is not None:
                self.at(max(nodes.at, nodes.until), self._remove_node, name)

    def _remove_node(self, name: str) -> None:
        for lease in [lease for lease, task in self._running.items() if task.slot.node == name]:
            self._stop(lease, "node-lost")
        self.handle(events.NodeRemoved(name))
        self._admitter = Admitter(self.cluster)

    def _expect_arrival(self) -> None:
        if arrival := next(self._arrivals, None):
            heappush(self._agenda, (arrival[0].at, self._arrival_number, self._submit, arrival))

    def _submit(self, jobs: SimulatedJobs, number: int) -> None:
        self._expect_arrival()
        name, spec, made, outcomes = jobs.name or jobs.spec.name or f"job{number}", jobs.spec, [], {}
        admitter = Admitter(self.cluster) if spec.volume else self._admitter
        try:
            if jobs.after:
                after = {key: [id for other in names for id in self._ids(other)] for key, names in jobs.after.items()}
                spec = structs.replace(spec, **after)
                outcomes = {id: end for ids in after.values() for id in ids if (end := self.jobs[id].job.outcome)}
            # Whoever writes the scenario is the admin, except where a queue states a limit for its users.
            queue = self.cluster.queues.by_name.get(spec.queue)
            is_admin = queue is None or queue.inherited("max_priority") is None
            for own_name in _names(name, jobs.count):
                job = self._admit(admitter, len(self.jobs) + 1, spec, jobs.user, is_admin)
                job.name, self.jobs[job.id] = own_name, _Known(job, spec, NEVER if jobs.runs is None else jobs.runs)
                made.append(job)
        except DibsError as error:
            if not self._scenario.is_replay:
                raise BadInput(f"{jobs.source}: job {name} is refused. {error}") from None
            self._refused, self._ids_by_name[name] = self._refused + 1, []
        for job in made:
            for known_as in {name, job.name}:
                self._ids_by_name.setdefault(known_as, []).append(job.id)
        self.handle(events.Submitted(made, outcomes))

    def _admit(self, admitter: Admitter, id: int, spec: JobSpec, user: str, is_admin: bool) -> Job:
        return admitter.admit(id, spec, user, is_admin, self.now)

    def _seconds_left(self, task: Stretch) -> float:
        return self.jobs[task.job].runs

    def _ids(self, name: str) -> list[int]:
        if name not in self._ids_by_name:
            raise BadInput(f"It depends on {name!r}, but no job of that name is submitted before it.")
        return self._ids_by_name[name]

    def _start(self, slot: Slot, lease: Span) -> None:
        task = self._running[lease.id] = Stretch(slot, lease.job, lease.first, self.now)
        self._use(slot, 1)
        if self._keep_events:
            self._note("bind", task)
        if self._keep_course:
            self.stretches.append(task)
        self._report(slot, link.Started(lease.id, lease.first, self.now))
        runs, limit = self._seconds_left(task), NEVER if slot.ask.time is None else slot.ask.time
        if (seconds := min(runs, limit)) < NEVER:
            self.at(self.now + seconds, self._finish, lease.id, limit < runs < NEVER)

    def _finish(self, lease: int, timed_out: bool) -> None:
        if (task := self._running.get(lease)) and not task.is_evicted:
            self.tasks_ended += 1
            self._end(lease, "timeout" if timed_out else None)

    def _evict(self, command: link.Evict) -> None:
        if (task := self._running.get(command.lease)) and not task.is_evicted:
            task.is_evicted, eviction = True, task.slot.eviction
            self._evictions += command.reason == "evicted"
            if self._keep_events:
                self._note("evict", task, by=self.jobs[eviction.claimant].job.name if eviction else None)
            self.at(self.now + task.slot.ask.grace, self._end, command.lease, "evicted")

    def _end(self, lease: int, cause: link.Cause | None) -> None:
        if lease in self._running:
            task = self._stop(lease, cause)
            status = -signal.SIGTERM if cause else 0
            self._report(task.slot, link.Ended(lease, task.position, self.now - task.started_at, status, cause))

    def _stop(self, lease: int, cause: link.Cause | None) -> Stretch:
        task = self._running.pop(lease)
        task.ended_at = self.now
        self._use(task.slot, -1)
        if self._keep_events and not task.is_evicted:
            self._note("finish", task, reason=cause)
        if self._keep_course:  # Its list of CPUs may be long, and is of no more use.
            task.slot = structs.replace(task.slot, limits=task.slot.ask.shape.limits)
        return task

    def _use(self, slot: Slot, sign: int) -> None:
        self._millicpus += sign * slot.ask.shape.millicpus
        self._milligpus += sign * slot.ask.shape.milligpus

    def _report(self, slot: Slot, report: link.TaskReport) -> None:
        scheduler.handle(self.cluster, events.NodeReported(slot.node, link.Reports(0, self.now, [report])), self.now)

    def _note(self, event: str, task: Stretch, by: str | None = None, reason: str | None = None) -> None:
        known, limits = self.jobs[task.job], task.slot.limits
        index = known.spec.indices.index_at(task.position)
        where = task.slot.node, limits.pinned, limits.gpus
        self.events.append(Happening(self.now, event, known.job.name, index, *where, by, reason))

    def summary(self) -> Summary:
        waits, slowdowns, ends = [], [], []
        for job, spec, runs in self.jobs.values():
            if job.started_at is not None:
                waits.append(job.started_at - job.submitted_at)
            if job.ended_at is not None and job.started_at is not None:
                ends.append(job.ended_at)
                ran = min(job.ended_at - job.started_at, NEVER if spec.array else runs)
                slowdowns.append(max(1, (job.ended_at - job.submitted_at) / max(ran, _SLOWDOWN_BOUND_SECONDS)))
        explainer = Explainer(self.cluster)
        waiting = itertools.islice(map(self.cluster.jobs.__getitem__, self.cluster.waiting), _WAITING_NAMED)
        cpus, gpus = (used / (offered or 1) for used, offered in zip(self._used, self._offered, strict=True))
        dropped = self._scenario.dropped | (
            {"refused by these nodes or queues": self._refused} if self._refused else {}
        )
        return Summary(
            jobs=self._total - self._refused,
            finished=len(ends),
            makespan_s=max(ends) - self.jobs[1].job.submitted_at if ends else 0,
            mean_wait_s=fmean(waits or [0]),
            max_wait_s=max(waits, default=0),
            mean_bounded_slowdown=fmean(slowdowns or [0]),
            utilization=cpus,
            gpu_utilization=gpus,
            evictions=self._evictions,
            waiting={job.name: explainer.briefly(job)[1] for job in waiting},
            dropped=sum(dropped.values()),
            dropped_for=dropped,
            notes=self._scenario.notes,
        )


def _hardware(nodes: SimulatedNodes) -> link.Hardware:
    mem, cpus, width = parse_size(nodes.mem), tuple(range(nodes.cpus)), nodes.cpus // nodes.numa
    if nodes.cpus % (nodes.numa * nodes.threads) or not mem:
        raise BadInput(f"Node {nodes.name} needs some mem, and cpus that divide by its numa and threads.")
    cores = [cpus[first : first + nodes.threads] for first in range(0, nodes.cpus, nodes.threads)]
    numa = tuple(
        link.NumaNode(id, tuple(core for core in cores if core[0] // width == id), mem // nodes.numa)
        for id in range(nodes.numa)
    )
    gpus = tuple(link.Gpu(str(n), nodes.gpu_type, numa=n * nodes.numa // nodes.gpus) for n in range(nodes.gpus))
    return link.Hardware(cpus, mem, parse_size(nodes.disk), "simulated", gpus, numa, addresses=nodes.cpus)


def _names(name: str, count: int | None) -> list[str]:
    return [name] if count is None else [f"{name}-{number}" for number in range(count)]
