"""The two threads behind an Executor. One asks for workers, feeds them and stops them; the other hears them."""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from dibs.client import Client
from dibs.executor import frames
from dibs.executor.calls import Call, Worker
from dibs.executor.roster import IDLE_SECONDS, Roster
from dibs_shared import api
from dibs_shared.errors import Busy, CallFailed, DibsError, StoreFailure, Unreachable
from dibs_shared.spec import JobSpec
from dibs_shared.units import parse_size
from dibs_shared.workers import MAX_PARCEL_BYTES, MAX_WORKERS, Collected, Marks, Parcel, Parcels, Taken

log = logging.getLogger("dibs")

_TICK_SECONDS = 0.1
_RETRY_SECONDS = 1
_LEAVING_SECONDS = 10
# A worker that has not given back the calls behind a slow one by then cannot: that one holds the interpreter's lock.
_LOCKED_SECONDS = 3
_BYTES_PER_REQUEST = 4 << 20
# Each request names every worker, so a large crew is heard less often.
_LARGE_CREW, _PAUSE_SECONDS_PER_WORKER = 100, 2e-5
_LOG_TAIL = 1000


class Crew:
    def __init__(self, client: Client, spec: JobSpec, most: int | None, setup: bytes) -> None:
        self._client, self._spec, self._most = client, spec, most
        self._call, self._roster = client.transport.call, Roster(spec.retries, setup)
        self._changed, self._ended = threading.Condition(lock := threading.RLock()), threading.Condition(lock)
        self._settling: set[int] = set()  # The threads that are running callbacks.
        self._manager: threading.Thread | None = None
        self._listener: threading.Thread | None = None
        self._is_closed, self._wanted_at, self._busy_at = False, 0.0, 0.0

    def add(self, calls: list[Call]) -> None:
        with self._changed:
            if self._is_closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            for call in calls:
                self._roster.waiting[call.number] = call
            if calls and self._manager is None:
                # Not a daemon: like any executor, it finishes its calls before the program ends.
                self._manager = threading.Thread(target=self._manage, name="dibs.Executor", daemon=False)
                self._manager.start()
            self._changed.notify()

    def withdraw(self, call: Call) -> None:
        """For each call that is done."""
        if call.cancelled():
            with self._changed:
                call.is_withdrawn = True
                self._roster.waiting.pop(call.number, None)
                call.set_running_or_notify_cancel()
                self._changed.notify()

    def cancel(self, calls: Collection[Call], even_running: bool) -> None:
        """All leave the line at once, so that none takes the place of another."""
        with self._changed:
            for call in calls:
                call.is_unwanted = True
            doomed = [call for call in calls if self._roster.waiting.pop(call.number, None) or even_running]
        for call in doomed:
            call.cancel()

    def close(self) -> list[Call]:
        """Returns the calls that are not done."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
            return self._roster.calls

    def join(self) -> None:
        """A future's callback that calls this would wait for itself."""
        with self._changed:
            while self._manager and threading.get_ident() not in self._settling:
                self._ended.wait()

    def _manage(self) -> None:
        roster = self._roster
        while True:
            with self._changed:
                while not (steps := self._plan(time.monotonic())) and not roster.outcomes:
                    if not (roster.waiting or roster.workers or self._settling):
                        self._manager = None
                        self._ended.notify_all()
                        return
                    self._changed.wait(_TICK_SECONDS)
            for step in steps:
                self._attempt(step)
            self._settle()

    def _plan(self, now: float) -> list[Callable[[], None]]:
        roster, steps = self._roster, list[Callable[[], None]]()
        is_closing = self._is_closed or not threading.main_thread().is_alive()
        self._wanted_at = now if roster.waiting else self._wanted_at
        roster.deal(now, is_closing)
        workers = list(roster.workers.values())
        if due := [one for one in workers if one.outbox and now >= one.send_at]:
            steps.append(partial(self._send, due))
        if needless := [one for one in workers if _runs_cancelled(one, now)]:
            steps.append(partial(self._stop, needless))
        if not is_closing or roster.waiting or not all(one.is_going for one in workers):
            self._busy_at = now
        elif now > self._busy_at + _LEAVING_SECONDS:
            roster.workers.clear()  # All have been told to go, and a silent node must not hold the program up.
            return []
        if roster.waiting:
            if roster.vacancies(self._most or MAX_WORKERS):
                steps.append(self._hire)
            elif roster.obstacle and not workers:
                steps.append(partial(self._give_up, roster.obstacle))
            return steps
        if unstarted := [one for one in workers if one.phase == "waiting"]:
            steps += [partial(self._dismiss, unstarted)] * (is_closing or now > self._wanted_at + IDLE_SECONDS)
        if roster.reserves:
            live = {one.job for one in workers}
            roster.reserves = [one for one in roster.reserves if one.job in live]
        roster.obstacle = roster.obstacle if workers else None
        return steps

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            if self._may_pass(error):
                log.warning("dibs.Executor keeps trying: %s", error)
                time.sleep(_RETRY_SECONDS)
            else:
                with self._changed:
                    self._roster.abandon(error)

    def _may_pass(self, error: Exception) -> bool:
        """Once a cluster has taken work, it is waited for however long it is away; but not after `dibs down`."""
        home = self._client.transport.home
        is_down = isinstance(error, Unreachable) and home is not None and not os.path.exists(home.wanted)
        with self._changed:
            has_work = self._listener is not None and bool(self._roster.calls)
        return isinstance(error, Unreachable | Busy | StoreFailure) and has_work and not is_down

    def _settle(self) -> None:
        with self._changed:
            outcomes, self._roster.outcomes = self._roster.outcomes, []
            self._settling.add(threading.get_ident())
        try:
            for outcome in outcomes:
                outcome()
        finally:
            with self._changed:
                self._settling.remove(threading.get_ident())
                if not self._roster.workers:
                    self._changed.notify()

    def _hire(self) -> None:
        """Tasks that have ended are run again before a job is added, so that a map stays one job."""
        roster = self._roster
        try:
            self._most = self._most or self._capacity()
            with self._changed:
                count, first = roster.vacancies(self._most), next(iter(roster.waiting.values()), None)
                hired, roster.reserves = roster.reserves[:count], roster.reserves[count:]
            if hired:
                self._client.requeue([one.name for one in hired])
            elif count and first:
                spec = replace(self._spec, array=f"0-{count - 1}", name=self._spec.name or first.function.name or None)
                job = self._client.submit_specs([spec])[0].id
                hired = [Worker(job, position, 1) for position in range(count)]
        except DibsError as error:
            if self._may_pass(error):
                raise
            with self._changed:
                roster.obstacle = error
            return
        with self._changed:
            roster.enlist(hired)
            # The old listener waits for news of the old workers alone. It ends when it is next answered.
            self._listener = threading.Thread(target=self._listen, name="dibs.Executor listener", daemon=True)
            self._listener.start()

    def _capacity(self) -> int:
        """How many workers the cluster could run, were it empty."""
        spec, total = self._spec, 0
        asked = spec.cpu_count or 1, parse_size(spec.mem or "0"), spec.gpus
        for node in self._call("GET", "/v1/nodes", list[api.NodeInfo], start=True):
            pairs = zip((node.cpus, node.mem, node.gpus), asked, strict=True)
            total += min(int(has / wants) for has, wants in pairs if wants)
        return max(1, min(total, MAX_WORKERS))

    def _send(self, workers: list[Worker]) -> None:
        parcels, room = list[Parcel](), _BYTES_PER_REQUEST
        with self._changed:
            for one in workers:
                data = bytes(one.outbox[:MAX_PARCEL_BYTES])
                parcels.append(Parcel(one.job, one.position, one.attempt, one.sent, data))
                if (room := room - len(data)) <= 0:
                    break
        receipts = self._call("POST", "/v1/workers/send", Taken, Parcels(parcels)).taken
        with self._changed:
            for worker, parcel, is_taken in zip(workers, parcels, receipts, strict=False):
                if is_taken:
                    del worker.outbox[: len(parcel.data)]
                    worker.sent += len(parcel.data)
                else:
                    worker.send_at = time.monotonic() + _RETRY_SECONDS

    def _dismiss(self, workers: list[Worker]) -> None:
        self._call("POST", "/v1/workers/dismiss", api.Ids, api.Selection(list({one.job for one in workers})))
        with self._changed:
            for worker in workers:
                worker.phase = "dismissed" if worker.phase == "waiting" else worker.phase

    def _stop(self, workers: list[Worker]) -> None:
        with self._changed:
            for worker in workers:
                worker.phase = "stopping"
        try:
            self._client.cancel([one.name for one in workers])
        except DibsError:
            for worker in workers:
                worker.phase = "leaving"  # So that it is tried again.
            raise

    def _give_up(self, error: DibsError) -> None:
        if isinstance(error, CallFailed) and error.reason in ("exit", "start-failed"):
            with suppress(DibsError):
                if said := b"".join(chunk.data for chunk in self._client.output(error.task))[-_LOG_TAIL:].strip():
                    error.add_note(f"Its output ends: {said.decode(errors='replace')}")
            error.add_note(f"Nodes need dibs installed for {self._spec.command[0]}. Name another with python=.")
        with self._changed:
            self._roster.abandon(error)

    def _listen(self) -> None:
        while self._listener is threading.current_thread() and self._roster.workers:
            self._attempt(self._collect)
            self._settle()

    def _collect(self) -> None:
        with self._changed:
            marks = self._roster.marks()
        found = self._call("POST", "/v1/workers/collect", Collected, Marks(marks)).news if marks else []
        with self._changed:
            if self._listener is threading.current_thread():
                for news in found:
                    self._roster.hear(news, time.monotonic())
                self._changed.notify()
        if len(marks) > _LARGE_CREW:
            self._settle()
            time.sleep(_PAUSE_SECONDS_PER_WORKER * len(marks))


def _runs_cancelled(worker: Worker, now: float) -> bool:
    """A quick call is left to finish, which is cheaper than another worker."""
    calls, silence = worker.calls.values(), now - worker.active_at
    if worker.phase == "stopping" or silence < frames.SLOW_SECONDS or not (calls and next(iter(calls)).is_withdrawn):
        return False
    return silence > _LOCKED_SECONDS or all(call.is_withdrawn for call in calls)
