"""A simulation with the planner in it. One core stands for all the clusters, whose nodes are told apart by a label."""

from collections import defaultdict

from msgspec import structs

from dibs_coordinator.core import events
from dibs_coordinator.core.admission import Admitter
from dibs_coordinator.core.model import Job
from dibs_coordinator.planner import deadlines, footprint, reading, solving
from dibs_coordinator.planner.experience import Experience
from dibs_coordinator.planner.model import Flexible, Site, Step
from dibs_coordinator.planner.planning import Planner
from dibs_coordinator.planner.problem import DAY, HORIZON_SECONDS, PERIOD_SECONDS, SLOT_SECONDS
from dibs_coordinator.simulator.simulation import Simulation, Stretch
from dibs_shared import carbon, link
from dibs_shared.carbon import ANY, LOCAL, Load
from dibs_shared.errors import BadInput, NeverFits
from dibs_shared.scenario import Scenario, SimulatedCluster, SimulatedNodes, Summary
from dibs_shared.settings import Policy
from dibs_shared.spec import JobSpec, deadline_of
from dibs_shared.units import parse_duration

_LABEL = "dibs-cluster"


def needs_planner(scenario: Scenario) -> bool:
    has_others = scenario.clusters or any(nodes.cluster != LOCAL for nodes in scenario.nodes)
    return bool(has_others) or any(jobs.spec.deadline or jobs.spec.cluster for jobs in scenario.jobs)


class Federation(Simulation):
    def __init__(self, scenario: Scenario, policy: Policy, seed: int = 0, *keep: bool) -> None:
        self._clusters = {one.name: one for one in (SimulatedCluster(), *scenario.clusters)}
        self._experience, self._start_at = Experience(), scenario.start
        self._margin, self._stop_seconds = parse_duration(policy.margin), parse_duration(policy.stop_cost)
        self._records: dict[int, Flexible] = {}  # Of unfinished jobs.
        self._versions: dict[int, dict[str, Job]] = {}  # For each cluster that would take it.
        self._deadlines: dict[int, float] = {}
        self._kept: defaultdict[tuple[int, int], float] = defaultdict(float)  # Seconds of work, by task.
        self._ran: defaultdict[tuple[str, carbon.Amounts], list[carbon.Stretch]] = defaultdict(list)
        self._due_at, self._suspensions = float("inf"), 0
        super().__init__(scenario, policy, seed, *keep)

    def _add_nodes(self, nodes: SimulatedNodes) -> None:
        self._check_known([nodes.cluster])
        super()._add_nodes(structs.replace(nodes, labels=nodes.labels | {_LABEL: nodes.cluster}))

    def _check_known(self, names: list[str]) -> None:
        if unknown := [name for name in names if name not in self._clusters]:
            raise BadInput(f"There is no cluster {unknown[0]!r}. Add it under `clusters:`.")

    def _admit(self, admitter: Admitter, id: int, spec: JobSpec, user: str, is_admin: bool) -> Job:
        names = list(self._clusters) if ANY in spec.cluster else spec.cluster or [LOCAL]
        self._check_known(names)
        versions, refusals = {}, []
        for name in names:
            try:
                there = structs.replace(spec, on=[*spec.on, f"{_LABEL}={name}"])
                versions[name] = super()._admit(admitter, id, there, user, is_admin)
            except NeverFits as error:
                refusals.append(error)
        if not versions:
            raise refusals[0]
        job = next(iter(versions.values()))
        if spec.is_flexible:
            if (deadline := deadline_of(spec, self._start_at + self.now)) is not None:
                deadlines.check(job, deadline, map(self._load_of, versions), self._start_at + self.now)
                self._deadlines[id] = deadline - self._start_at
            self._records[id] = Flexible(
                id, self._deadlines.get(id), list(versions), spec.suspendable, is_held=job.held
            )
            self._versions[id], self._due_at = versions, self.now
            job = structs.replace(job, held=True)
        return job

    def _load_of(self, name: str) -> Load:
        self.cluster.now = self.now
        movable = {id for id, record in self._records.items() if record.is_movable}
        return reading.load_of(self.cluster, self._records, movable, f"{_LABEL}={name}")

    def _site(self, one: SimulatedCluster) -> Site:
        series = one.forecast or one.intensity
        series = series and series.between(self.now - DAY, self.now + HORIZON_SECONDS + DAY)
        is_stale = series is not None and series.known_until(self.now) <= self.now
        return Site(one.name, one.power, self._load_of(one.name), series, is_stale)

    def _decide(self) -> None:
        if self.now >= self._due_at:
            self._due_at = float("inf")
            for id, step in self._plan().items():
                self._follow(self._records[id], step)
            # What only waits for another job is woken by that one's end.
            if any(
                one.is_movable and not (one.is_held or self.cluster.jobs[id].unmet) for id, one in self._records.items()
            ):
                self._plan_within(SLOT_SECONDS)
        super()._decide()

    def _plan_within(self, seconds: float) -> None:
        if (due_at := (self.now // seconds + 1) * seconds) < self._due_at:
            self._due_at = due_at
            self.at(due_at, lambda: None)

    def _plan(self) -> dict[int, Step]:
        cluster, now = self.cluster, self.now
        for id in [id for id in self._records if not self.jobs[id].job.unfinished]:
            job, _, runs = self.jobs[id]
            if job.ask.time and job.succeeded:
                self._experience.note_run(job.ask.user, runs, job.ask.time)
            del self._records[id], self._versions[id]
        sites = list(map(self._site, self._clusters.values()))
        loads = {site.name: site.load for site in sites}
        due = deadlines.due_times(
            cluster, self._records, self._margin, lambda one: loads[one.cluster or one.clusters[0]]
        )
        for site in sites:
            self._experience.note_load(site, now)
        wishes = []
        for id, record in self._records.items():
            record.running_since = reading.running_since(cluster, id)
            if record.is_movable and not (record.is_held or cluster.jobs[id].unmet):
                names = list(filter(record.may_use, self._clusters))
                wishes.append(reading.wish_of(cluster.jobs[id], record, due.get(id), names, now))
        if not wishes:
            return {}
        draft = Planner(self._experience, now, sites, self._margin, self._stop_seconds).draft(wishes)
        solve = solving.for_least_carbon if cluster.policy.carbon else solving.for_earliest_finish
        return draft.all_steps(solve(draft.problem) if draft.wishes else None)

    def _follow(self, record: Flexible, step: Step) -> None:
        deed = record.follow(step, self.now, self._stop_seconds)
        if deed == "release":
            record.phase, version = "here", self._versions[record.job][step.cluster]
            self.handle(events.Updated(structs.replace(version, name=self.cluster.jobs[record.job].name)))
        if deed:
            self._suspensions += deed == "suspend" and bool(self.cluster.running(record.job))
            self.handle(events.Suspended(record.job) if deed == "suspend" else events.Held(record.job, False))

    def _seconds_left(self, task: Stretch) -> float:
        return super()._seconds_left(task) - self._kept.get((task.job, task.position), 0)

    def _stop(self, lease: int, cause: link.Cause | None) -> Stretch:
        task = super()._stop(lease, cause)
        self._ran[self._kind_of(task)].append((task.started_at, self.now, self.now - task.started_at))
        if (record := self._records.get(task.job)) and record.suspendable and task.is_evicted:
            wasted = self._stop_seconds + task.slot.ask.grace
            self._kept[task.job, task.position] += max(0, self.now - task.started_at - wasted)
        if self._records:
            self._plan_within(PERIOD_SECONDS)
        return task

    def _kind_of(self, task: Stretch) -> tuple[str, carbon.Amounts]:
        shape = task.slot.ask.shape
        name = next(one for one in shape.where.on if one.startswith(f"{_LABEL}=")).partition("=")[2]
        return name, reading.amounts_of(shape)

    def summary(self) -> Summary:
        summary, kwh, grams = super().summary(), 0.0, list[float | None]()
        under_way = [
            (self._kind_of(one), [(one.started_at, self.now, self.now - one.started_at)])
            for one in self._running.values()
        ]
        for (name, amounts), stretches in (*self._ran.items(), *under_way):
            cluster = self._clusters[name]
            kwh += footprint.kwh(stretches, kilowatts := cluster.power.kilowatts(amounts))
            grams.append(footprint.grams(stretches, kilowatts, cluster.intensity) if cluster.intensity else None)
        ends = [(self.jobs[id].job, deadline) for id, deadline in self._deadlines.items()]
        summary.kwh, summary.grams = kwh, None if None in grams else sum(filter(None, grams))
        summary.deadlines, summary.suspensions = len(ends), self._suspensions
        summary.late = [
            job.name for job, deadline in ends if job.succeeded < job.size or (job.ended_at or 0) > deadline
        ]
        if None in grams and self._scenario.clusters:
            summary.notes = [
                *summary.notes,
                "Carbon is not estimated: some work ran when its grid's intensity is not known.",
            ]
        return summary
