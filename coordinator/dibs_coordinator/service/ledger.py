"""Keeps the totals that `dibs usage` reads. They are saved with the attempts that they count, and outlast them."""

from collections.abc import Iterable, Iterator

from msgspec.structs import astuple

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.effects import Effects
from dibs_coordinator.core.model import Ask, Attempt, Job
from dibs_coordinator.planner.reading import amounts_of
from dibs_coordinator.service.book import Book
from dibs_coordinator.service.store import Store, decode_job
from dibs_coordinator.service.tally import Sums, Tally, day_of
from dibs_shared.api import State

# A shorter task is no example of waste.
_NOTABLE_SECONDS = 0.1
_JOBS_PER_SLICE = 1000
_ADD = (
    f"INSERT INTO usage VALUES (?, ?, ?, ?{', ?' * len(Sums.__struct_fields__)}) "
    "ON CONFLICT (monthly, day, user, queue) DO UPDATE SET "
    + ", ".join(f"{name} = {name} + excluded.{name}" for name in Sums.__struct_fields__)
)
_KEEP_WORST = (
    "INSERT INTO worst_tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (user, queue, kind, day) DO UPDATE SET "
    "(weight, job, name, asked, used) = (excluded.weight, excluded.job, excluded.name, excluded.asked, excluded.used) "
    "WHERE excluded.weight > weight"
)
# The kind of waste, its weight, and what was asked for and used.
_Example = tuple[str, float, float, float]


class Ledger:
    """Its changes belong inside `Coordinator.changing`."""

    def __init__(self, store: Store, book: Book) -> None:
        self._store, self._db, self._book = store, store.db, book
        # Jobs up to this one are older than the ledger, and `catch_up` has yet to count them.
        self.last_uncounted: int = store.meta("last_uncounted_job") or 0

    def record(self, effects: Effects) -> None:
        ended = [job for job in effects.jobs.values() if job.ended_at is not None and job.id > self.last_uncounted]
        if effects.attempts or ended:
            pairs = zip(effects.attempts, effects.asks, strict=True)
            self._count([pair for pair in pairs if pair[0].job > self.last_uncounted], ended, effects.jobs)

    def catch_up(self) -> None:
        """Counts a slice of the older jobs, with all that they have done by now."""
        query = "SELECT record FROM jobs WHERE id <= ? ORDER BY id DESC LIMIT ?"
        found = [decode_job(record) for (record,) in self._db.execute(query, (self.last_uncounted, _JOBS_PER_SLICE))]
        jobs, first = {job.id: job for job in found}, found[-1].id if found else 1
        rows = self._db.execute("SELECT * FROM attempts WHERE job BETWEEN ? AND ?", (first, self.last_uncounted))
        attempts = [(one, jobs[one.job].ask) for one in map(Attempt._make, rows) if one.job in jobs]
        self._count(attempts, found, jobs)
        self.last_uncounted = first - 1
        self._store.set_meta("last_uncounted_job", self.last_uncounted)

    def _count(self, attempts: list[tuple[Attempt, Ask]], ended: Iterable[Job], jobs: dict[int, Job]) -> None:
        tally = Tally()
        tally.add_attempts(attempts)
        for job in ended:
            if job.started_at is not None and job.ended_at is not None:
                tally.at(job.ended_at, job.ask).jobs += 1
        examples = [
            (ask, one.ended_at, jobs[one.job], example)
            for one, ask in attempts
            if one.started_at is not None and (seconds := one.ended_at - one.started_at) >= _NOTABLE_SECONDS
            for example in _examples(one, ask, seconds)
        ]
        self._save(tally, examples)

    def _save(self, tally: Tally, examples: list[tuple[Ask, float, Job, _Example]]) -> None:
        """Each day is in its month's row too, so that a report on years reads few rows."""
        rows: list[tuple[object, ...]] = []
        for (day, user, queue), sums in tally.rows(self._book).items():
            figures = astuple(sums)
            rows += (False, day, user, queue, *figures), (True, f"{day[:8]}01", user, queue, *figures)
        self._db.executemany(_ADD, rows)
        if examples:
            self._db.executemany(
                _KEEP_WORST,
                [
                    (ask.user, ask.queue, kind, day_of(at), weight, job.id, job.name, asked, used)
                    for ask, at, job, (kind, weight, asked, used) in examples
                ],
            )

    def sample_gpus(self, cluster: Cluster, seconds: float) -> None:
        """An attempt's record does not tell how busy its cards were, so what they do now stands for these seconds."""
        tally, examples, now = Tally(), [], cluster.now
        for id, usage in cluster.usage.items():
            if usage.gpu_percent is not None and (start := (lease := cluster.slots[id].first).started_at) is not None:
                ask, busy = cluster.slots[id].slot.ask, min(1, max(0, usage.gpu_percent / 100))
                sums, gpus = tally.at(now, ask), amounts_of(ask.shape)[2]
                sums.gpus_measured += (hours := gpus * min(seconds, max(0, now - start)) / 3600)
                sums.gpus_busy += hours * busy
                idle = gpus * (now - cluster.gpus_idle_since.get(id, now - seconds)) * (1 - busy)
                examples.append((ask, now, cluster.jobs[lease.job], ("gpus", idle, gpus, gpus * busy)))
        self._save(tally, examples)


def _examples(attempt: Attempt, ask: Ask, seconds: float) -> Iterator[_Example]:
    cpus, _, gpus = amounts_of(ask.shape)
    if attempt.state == State.FAILED:
        yield "failed", (cpus + gpus) * seconds, seconds, 0
    if attempt.cpu_seconds is not None and cpus * seconds > attempt.cpu_seconds:
        yield "cpus", cpus * seconds - attempt.cpu_seconds, cpus, attempt.cpu_seconds / seconds
    if attempt.peak_mem and ask.shape.mem > attempt.peak_mem:
        yield "mem", (ask.shape.mem - attempt.peak_mem) * seconds, ask.shape.mem, attempt.peak_mem
