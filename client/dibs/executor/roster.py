"""Which call goes to which worker, and what becomes of it when the worker ends. No I/O, and no threads."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable
from functools import partial

from dibs.executor import frames
from dibs.executor.calls import Call, Worker
from dibs.executor.frames import Frame, Kind
from dibs_shared.api import State
from dibs_shared.errors import CallFailed, DibsError, OutOfMemory
from dibs_shared.workers import Ending, Mark, News

IDLE_SECONDS = 5
# A busy worker is sent this much more work, so that quick calls need no round trip each.
_AHEAD_SECONDS = 0.05
# What a pipe holds, so that sending never waits for a worker that is busy.
_AHEAD_BYTES = 60_000
_UNKNOWN_SECONDS = 1.0
_KINDS_REMEMBERED = 1000
_WAITING_WATCHED = 64
# A time limit is a worker's, so it takes calls only in this first part of it, and each has the rest.
_OPEN_SHARE_OF_LIMIT = 0.1


class Roster:
    def __init__(self, retries: int, setup: bytes) -> None:
        self._retries, self._setup = retries, setup
        self.waiting: OrderedDict[int, Call] = OrderedDict()
        self.workers: dict[tuple[int, int], Worker] = {}
        self.reserves: list[Worker] = []  # The next attempts of tasks that have ended.
        self.obstacle: DibsError | None = None  # Why no more workers are asked for, until a call has been answered.
        self.outcomes: list[Callable[[], object]] = []  # They run users' callbacks, so not under a lock.
        self._paces: dict[Hashable, float] = {}

    @property
    def calls(self) -> list[Call]:
        return [*self.waiting.values(), *(call for worker in self.workers.values() for call in worker.calls.values())]

    def marks(self) -> list[Mark]:
        """A job's tasks start in order, so of those that wait only the first are asked about."""
        waiting, marks = Counter[int](), []
        for (job, position), worker in sorted(self.workers.items()):
            if worker.phase == "waiting":
                waiting[job] += 1
                if waiting[job] > _WAITING_WATCHED:
                    continue
            marks.append(Mark(job, position, worker.attempt, worker.received))
        return marks

    def enlist(self, workers: Iterable[Worker]) -> None:
        self.workers |= {(worker.job, worker.position): worker for worker in workers}

    def vacancies(self, most: int) -> int:
        free = sum(not one.calls and one.phase in ("waiting", "dismissed", "ready") for one in self.workers.values())
        return 0 if self.obstacle else max(0, min(most - len(self.workers), len(self.waiting) - free))

    def deal(self, now: float, is_closing: bool) -> None:
        """Gives out the waiting calls, and sends away the workers that are left idle."""
        ready = [one for one in self.workers.values() if one.phase == "ready"]
        takers = [one for one in ready if now < one.retire_at or not (one.answered or one.calls)]
        for worker in takers:
            if self.waiting and not worker.calls:
                worker.active_at = now
                self._give(worker)
        share = -(-len(self.waiting) // max(1, len(takers)))
        for worker in takers:
            for _ in range(share):
                if not (self.waiting and self._fits_behind(worker, next(iter(self.waiting.values())))):
                    break
                self._give(worker)
        for worker in ready:
            if not worker.calls and (is_closing or now >= min(worker.retire_at, worker.active_at + IDLE_SECONDS)):
                worker.send_away()

    def _expected(self, call: Call) -> float:
        return self._paces.get(call.function.kind, _UNKNOWN_SECONDS)

    def _fits_behind(self, worker: Worker, call: Call) -> bool:
        is_quick = not worker.is_stuck and worker.seconds + self._expected(call) <= _AHEAD_SECONDS
        return is_quick and worker.size + worker.size_of(call) <= _AHEAD_BYTES

    def _give(self, worker: Worker) -> None:
        _, call = self.waiting.popitem(last=False)
        worker.give(call, self._expected(call))

    def _put_back(self, calls: list[Call]) -> None:
        for call in reversed(calls):
            if call.is_unwanted:
                self.outcomes.append(call.cancel)
            elif not call.is_withdrawn:
                call.is_sent, self.waiting[call.number] = False, call
                self.waiting.move_to_end(call.number, last=False)

    def hear(self, news: News, now: float) -> None:
        worker = self.workers.get((news.job, news.position))
        if worker is None or (worker.attempt, worker.received) != (news.attempt, news.offset):
            return
        if news.ending:
            self._bury(worker, news.ending)
            return
        if news.time_limit:
            worker.retire_at = now - news.seconds + _OPEN_SHARE_OF_LIMIT * news.time_limit
        worker.inbox += news.data
        worker.received += len(news.data)
        worker.active_at, unfinished = now, []
        for frame in frames.take(worker.inbox):
            if frame.kind == Kind.HELLO:
                self._greet(worker, frame)
            elif frame.kind == Kind.LEAVE:
                worker.phase = "stopping" if worker.phase == "stopping" else "leaving"
                unfinished += worker.take_all()
            else:
                call, worker.is_stuck = worker.take(frame.call), frame.kind == Kind.RETURNED
                if frame.kind == Kind.RETURNED or (frame.kind == Kind.RAISED and self._may_retry(call)):
                    unfinished.append(call)
                else:
                    self._answered(worker, call, frame)
        self._put_back(unfinished)

    def _greet(self, worker: Worker, hello: Frame) -> None:
        if hello.body == frames.GREETING:
            worker.phase = "ready"
            worker.outbox += frames.pack(Kind.SETUP, self._setup)
            return
        versions = f"{hello.body[:100].decode(errors='replace')}, and this program {frames.GREETING.decode()}"
        message = f"Worker {worker.name} runs {versions}. Name a matching one with python=."
        self.obstacle = CallFailed(message, "start-failed", worker.name)
        worker.send_away()

    def _answered(self, worker: Worker, call: Call, reply: Frame) -> None:
        if len(self._paces) > _KINDS_REMEMBERED:
            self._paces.clear()
        kind = call.function.kind
        self._paces[kind] = max(reply.seconds, self._paces.get(kind, 0) / 2)
        worker.answered += 1
        self.obstacle = None
        self.outcomes.append(partial(call.finish, reply, worker.name))

    def _may_retry(self, call: Call) -> bool:
        call.failures += 1
        return call.failures <= self._retries and not call.is_unwanted

    def _bury(self, worker: Worker, ending: Ending) -> None:
        del self.workers[worker.job, worker.position]
        calls, successor = worker.take_all(), Worker(worker.job, worker.position, ending.next_attempt)
        is_interrupted = ending.reason in ("evicted", "requeued")
        if ending.state is State.CANCELLED and not is_interrupted and worker.phase != "stopping":
            # By `dibs cancel` or `dibs down`: asking for other workers would defy whoever did that.
            self.outcomes += [call.cancel for call in (*calls, *self.waiting.values())]
            self.waiting.clear()
            return
        if ending.goes_on:
            self.enlist([successor])
        else:
            self.reserves.append(successor)
            could_not_start = not worker.received and (ending.has_run or ending.state is State.FAILED)
            if could_not_start and ending.reason != "node-lost":
                message = f"Worker {worker.name} ended before it could take a call. {ending.message}".strip()
                self.obstacle = _failure(message, ending, worker)
        doubtful = 0 if is_interrupted else 1 if ending.is_whole else len(calls)
        again = []
        for call in calls[:doubtful]:
            if self._may_retry(call):
                again.append(call)
            else:
                why = ending.message or "It exited in the middle of the call."
                message = f"The call of {call.function.name} was lost with worker {worker.name}. {why}"
                self.outcomes.append(partial(call.fail, _failure(message, ending, worker)))
        self._put_back(again + calls[doubtful:])

    def abandon(self, error: BaseException) -> None:
        """Workers that hear nothing more leave by themselves."""
        self.outcomes += [partial(call.fail, error) for call in self.calls]
        self.waiting.clear()
        self.workers.clear()
        self.reserves.clear()
        self.obstacle = None


def _failure(message: str, ending: Ending, worker: Worker) -> CallFailed:
    return (OutOfMemory if ending.reason == "oom" else CallFailed)(message, ending.reason or "exit", worker.name)
