"""Keeps the plan fresh, and acts on it: holds, releases, hands over and suspends."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec import structs

from dibs_coordinator.core.effects import Effects
from dibs_coordinator.core.events import Held, Suspended
from dibs_coordinator.core.model import Failure
from dibs_coordinator.planner import deadlines, reading, solving
from dibs_coordinator.planner.experience import Experience
from dibs_coordinator.planner.model import Flexible, Site, Step, Wish
from dibs_coordinator.planner.planning import Planner
from dibs_coordinator.planner.problem import PERIOD_SECONDS, SLOT_SECONDS, Answer, Problem
from dibs_coordinator.service.book import Known
from dibs_coordinator.service.coordinator import Coordinator, Planning
from dibs_coordinator.service.forecasts import Forecasts
from dibs_coordinator.service.remotes import Remote, end_elsewhere
from dibs_shared.api import State
from dibs_shared.carbon import LOCAL, Load, Refusal
from dibs_shared.errors import DibsError
from dibs_shared.units import parse_duration

log = logging.getLogger(__name__)

SOLVER_SECONDS = 120
_SETTLING_SECONDS, _LOOK_AGAIN_SECONDS = 15, 30
_NOT_ASKED = Refusal("It has not been asked yet.")
RunTask = Callable[[Callable[[Problem], Answer], Problem], Awaitable[Answer]]


class Dispatcher(Planning):
    def __init__(self, coordinator: Coordinator, run_task: RunTask) -> None:
        self._coordinator, self._run_task, self._experience = coordinator, run_task, Experience()
        self.remotes: dict[str, Remote] = {}
        super().__init__()
        self.made_at: float | None = None
        self.failure = ""  # Of the last plan.
        self.forecasts = Forecasts(coordinator, self.replan)
        self._changed: set[int] = set()  # By their users, since this plan was begun.
        self._empty: set[str] = set()  # Clusters with no node up.
        self._look_again: asyncio.TimerHandle | None = None
        self._awaits_answers = False
        self._is_due = asyncio.Event()
        self._is_settled = asyncio.Event()
        coordinator.planning = self

    def replan(self) -> None:
        self._is_due.set()
        self._is_settled.clear()

    async def settled(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_settled.wait(), _SETTLING_SECONDS)

    def on_change(self, record: Flexible) -> None:
        self.steps.pop(record.job, None)
        self._changed.add(record.job)
        self.replan()
        for name, remote in self.remotes.items():
            if record.may_use(name):
                remote.is_due.set()

    def on_commit(self, effects: Effects) -> None:
        records = self._coordinator.book.unfinished
        touched = [records[id] for id in effects.jobs.keys() & records.keys()] if records else []
        for name in self.remotes.keys() & {one.cluster or "" for one in touched if one.phase == "away"}:
            self.remotes[name].is_due.set()
        if effects.policy or any(one.phase == "planned" or effects.jobs[one.job].ended_at for one in touched):
            self.replan()
        elif records and (effects.slots or effects.nodes) and not self._look_again:  # There may be more room, or less.
            self._look_again = asyncio.get_running_loop().call_later(_LOOK_AGAIN_SECONDS, self.replan)

    def load_of(self, name: str) -> Load | None:
        if name != LOCAL:
            load = self.remotes[name].load if name in self.remotes else None
            return load and structs.replace(load, flexible=list(load.flexible))
        records = self._coordinator.book.unfinished
        movable = {id for id, record in records.items() if record.is_movable}
        return reading.load_of(self._coordinator.cluster, records, movable)

    def site(self, known: Known, now: float, load: Load | None = None) -> Site:
        forecast, is_stale = self.forecasts.of(known, now)
        return Site(known.name, known.power, load or self.load_of(known.name) or Load(), forecast, is_stale)

    def follow_clusters(self) -> None:
        known = self._coordinator.book.clusters
        for name in self.remotes.keys() - known.keys():
            self.remotes.pop(name).task.cancel()
        for name in known.keys() - self.remotes.keys() - {LOCAL}:
            self.remotes[name] = Remote(self._coordinator, name, self.replan)

    async def run(self) -> None:
        while True:
            self._is_due.clear()
            if self._look_again:
                self._look_again.cancel()
                self._look_again = None
            began = time.monotonic()
            with suppress(DibsError):  # The store is failing, which has been logged.
                self.follow_clusters()
                self._act()
                await self._plan()
                self._act()
            if not (self._is_due.is_set() or self._awaits_answers):
                self._is_settled.set()
            # Planning may take a part of the time, however fast jobs come.
            await asyncio.sleep(min(PERIOD_SECONDS / 10, time.monotonic() - began))
            now = time.time()
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._is_due.wait(), min(PERIOD_SECONDS, SLOT_SECONDS - now % SLOT_SECONDS + 0.01)
                )

    async def _plan(self) -> None:
        coordinator, now = self._coordinator, time.time()
        cluster, self._awaits_answers = coordinator.present(), False
        self._close_the_ended()
        if not (coordinator.book.unfinished or any(one.has_source for one in coordinator.book.clusters.values())):
            self.steps = {}
            return
        margin, stop_seconds = parse_duration(cluster.policy.margin), parse_duration(cluster.policy.stop_cost)
        sites = [
            self.site(one, now)
            for one in coordinator.book.clusters.values()
            if one.name == LOCAL or self.load_of(one.name)
        ]
        for site in sites:
            self._experience.note_load(site, now)
        wishes = self._wishes(sites, margin, now)
        if not wishes:
            self.steps, self.made_at, self.failure = {}, now, ""
            return
        self._changed.clear()
        try:
            draft = await asyncio.to_thread(Planner(self._experience, now, sites, margin, stop_seconds).draft, wishes)
            self.steps |= {id: step for id, step in draft.steps.items() if id not in self._changed}
            self._act()
            answer, self.failure = None, ""
            try:
                if draft.wishes:
                    solve = solving.for_least_carbon if cluster.policy.carbon else solving.for_earliest_finish
                    answer = await asyncio.wait_for(self._run_task(solve, draft.problem), SOLVER_SECONDS)
            except Exception as error:
                log.exception("The solver failed")
                self.failure = (
                    f"it took over {SOLVER_SECONDS} s" if isinstance(error, TimeoutError) else repr(error)[-300:]
                )
            steps = await asyncio.to_thread(draft.all_steps, answer)
        except DibsError:
            raise
        except Exception as error:
            log.exception("The planner failed")
            self.failure, steps = (
                repr(error)[-300:],
                {one.job: Step(one.sites[0], [(now, now + one.limit)]) for one in wishes},
            )
        # What its user has changed meanwhile is planned again.
        self.steps = {id: step for id, step in steps.items() if id not in self._changed}
        self.made_at = now

    def _close_the_ended(self) -> None:
        coordinator = self._coordinator
        for id in coordinator.book.unfinished.keys() - coordinator.cluster.jobs.keys():
            record, job = coordinator.book.unfinished[id], coordinator.history.job(id)
            if job and job.outcome is State.SUCCEEDED and job.ask.time:
                ran = record.stretches if record.is_elsewhere else coordinator.history.stretches(id)
                self._experience.note_run(job.ask.user, sum(seconds for *_, seconds in ran) / job.size, job.ask.time)
            with coordinator.changing():
                coordinator.book.save(record, has_ended=True)

    def _wishes(self, sites: list[Site], margin: float, now: float) -> list[Wish]:
        coordinator, cluster, wishes = self._coordinator, self._coordinator.cluster, []
        loads = {site.name: site.load for site in sites}
        self._empty = {name for name, load in loads.items() if not any(load.capacity)}
        due = deadlines.due_times(
            cluster, coordinator.book.unfinished, margin, lambda one: loads[LOCAL] if one.may_use(LOCAL) else None
        )
        for id, record in list(coordinator.book.unfinished.items()):
            job = cluster.jobs[id]
            if record.phase == "planned" and not job.held:  # After a restore, an agent turned out to be running it.
                record.phase, record.cluster = "here", LOCAL
                self._save(record)
            if record.phase == "here":
                record.running_since = reading.running_since(cluster, id)
            is_held = (
                record.is_held or job.restored or (record.phase == "here" and job.held and not record.is_suspended)
            )
            is_ready = (
                record.is_movable
                and job.unfinished
                and not (is_held or job.unmet or job.cancelling or record.is_cancelled)
            )
            wish = partial(reading.wish_of, job, record, due.get(id), now=now)
            if record.phase == "handing" and record.cluster in loads:
                cpus, mem, gpus = (on_its_way := wish([])).each
                loads[record.cluster].flexible.append(
                    (on_its_way.limit, (cpus * on_its_way.least, mem * on_its_way.least, gpus * on_its_way.least))
                )
            elif is_ready and (names := self._usable(record)):
                wishes.append(wish(names))
        return wishes

    def answers(self, record: Flexible) -> dict[str, Refusal | None]:
        user, found = self._coordinator.cluster.jobs[record.job].ask.user, dict[str, Refusal | None]()
        for name, known in self._coordinator.book.clusters.items():
            remote = self.remotes.get(name)
            if name in record.refusals and record.cluster is None:
                found[name] = Refusal(record.refusals[name], is_final=True)
            elif not (record.may_use(name) and known.carries(user)):
                continue
            elif name != LOCAL and not (remote and remote.load):
                found[name] = Refusal("It is not answering.") if remote and remote.problem else _NOT_ASKED
            elif record.may_leave and name in self._empty:
                found[name] = Refusal("It has no nodes up.")
            elif remote and record.may_leave:
                found[name] = trial.refusal if (trial := remote.trial_of(record)) else _NOT_ASKED
            else:
                found[name] = None
        return found

    def _usable(self, record: Flexible) -> list[str]:
        answers = self.answers(record)
        if record.phase == "planned" and all(refusal and refusal.is_final for refusal in answers.values()):
            why = " ".join(f"{name}: {one.text}" for name, one in answers.items() if one) or "They have been removed."
            failure = Failure(0, "start-failed", None, f"No cluster takes it. {why}")
            end_elsewhere(self._coordinator, record, State.FAILED, failure)
        if _NOT_ASKED in answers.values():
            self._awaits_answers = True
            return []
        return [name for name, refusal in answers.items() if not refusal]

    def _save(self, record: Flexible) -> None:
        record.serial += record.is_elsewhere
        with self._coordinator.changing():
            self._coordinator.book.save(record)
        if record.is_elsewhere and record.cluster in self.remotes:
            self.remotes[record.cluster].is_due.set()

    def _act(self) -> None:
        coordinator, now = self._coordinator, time.time()
        for id, step in list(self.steps.items()):
            record, job = coordinator.book.unfinished.get(id), coordinator.cluster.jobs.get(id)
            if (
                not (record and job and job.unfinished and record.is_movable)
                or record.is_held
                or job.unmet
                or job.restored
            ):
                continue
            if record.phase == "planned" and step.cluster != LOCAL and not self.load_of(step.cluster):
                continue
            if not (deed := record.follow(step, now, parse_duration(coordinator.cluster.policy.stop_cost))):
                continue
            if deed == "release":
                record.phase = "here" if step.cluster == LOCAL else "handing"
                record.cluster_id = coordinator.book.clusters[step.cluster].id
            self._save(record)
            if record.phase == "here":
                coordinator.apply(Suspended(id) if deed == "suspend" else Held(id, False))
