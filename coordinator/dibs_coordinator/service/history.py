"""Questions about jobs and attempts that only the store can answer, since ended work leaves memory."""

from collections.abc import Iterator
from itertools import starmap

from msgspec import msgpack, structs

from dibs_coordinator.core.model import Attempt, Failure, Finished, Job
from dibs_coordinator.service.store import Store, decode_job
from dibs_shared.api import Listing, Selection, State
from dibs_shared.carbon import Stretch

# A search reads the jobs of this many ids at a time, which takes a few milliseconds.
BLOCK = 20_000
_ALL_IDS = range(1 << 62)
States = tuple[State, ...]  # Empty for all.


class History:
    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store.db
        self._block_sizes: dict[int, int] = {}  # Of those that can only shrink.

    def job(self, id: int) -> Job | None:
        record = self._store.one("SELECT record FROM jobs WHERE id = ?", id)
        return None if record is None else decode_job(record)

    def revise(self, new: Job) -> None:
        """Changes what an ended job asks for."""
        old = self.job(new.id)
        assert old
        job = structs.replace(old, ask=new.ask, name=new.name, retries=new.retries, retry_mem=new.retry_mem)
        self._db.execute("UPDATE jobs SET name = ?, record = ? WHERE id = ?", (job.name, msgpack.encode(job), job.id))

    def blocks(self, with_ended: bool, after: int | None = None, newest_first: bool = False) -> Iterator[range]:
        """Ranges of ids that cover the jobs, and skip the gaps."""
        source = _source(Selection(), with_ended, _ALL_IDS)[0]
        query = f"SELECT id FROM {source} ORDER BY id {'DESC' * newest_first} LIMIT 1"
        left = _ALL_IDS if after is None else range(after) if newest_first else range(after + 1, _ALL_IDS.stop)
        while id := self._store.one(query, left.start, left.stop):
            first = id - id % BLOCK
            yield range(max(first, left.start), min(first + BLOCK, left.stop))
            left = range(first) if newest_first else range(first + BLOCK, left.stop)

    def matching(self, selection: Selection, with_ended: bool, block: range) -> list[int]:
        source, values = _source(selection, with_ended, block)
        return [id for (id,) in self._db.execute(f"SELECT id FROM {source} ORDER BY id", values)]

    def count(self, listing: Listing, block: range) -> int:
        is_plain = listing.all and not listing.filtered
        if is_plain and block.start in self._block_sizes:
            return self._block_sizes[block.start]
        source, values = _source(listing, listing.all, block)
        count: int = self._store.one(f"SELECT count(*) FROM {source}", *values)
        if is_plain and block.stop <= self._store.next_job_id():
            self._block_sizes[block.start] = count
        return count

    def page(self, listing: Listing, block: range, limit: int) -> list[Job]:
        """An unfinished job's record may be behind the core's."""
        source, values = _source(listing, listing.all, block)
        query = f"SELECT record FROM {source} ORDER BY id {'DESC' * listing.newest_first} LIMIT ?"
        return [decode_job(record) for (record,) in self._db.execute(query, [*values, limit])]

    def erase(self, ids: list[int]) -> None:
        self._store.retire_job_ids()
        self._db.executemany("DELETE FROM jobs WHERE id = ?", [(id,) for id in ids])
        for id in ids:
            self._block_sizes.pop(id - id % BLOCK, None)

    def mean_seconds(self, job: int) -> float | None:
        query = "SELECT avg(ended_at - started_at) FROM attempts WHERE job = ? AND final"
        seconds: float | None = self._store.one(query, job)
        return seconds

    def stretches(self, job: int) -> list[Stretch]:
        """When its tasks ran. Those of one attempt that began in the same half hour are taken together."""
        query = "SELECT min(started_at), max(ended_at), sum(ended_at - started_at) FROM attempts"
        query += " WHERE job = ? AND started_at IS NOT NULL GROUP BY attempt, CAST(started_at / 1800 AS INTEGER)"
        return self._db.execute(query, (job,)).fetchall()

    def dependents(self, job: int) -> list[int]:
        return [child for (child,) in self._db.execute("SELECT child FROM dependencies WHERE parent = ?", (job,))]

    def attempts(self, job: int, positions: range, limit: int, where: str = "TRUE") -> list[Attempt]:
        query = f"SELECT * FROM attempts WHERE {_WITHIN} AND {where} ORDER BY position, attempt LIMIT ?"
        rows = self._db.execute(query, (job, positions.start, positions.stop, limit))
        return [Attempt(*row[:4], State(row[4]), *row[5:]) for row in rows]  # type: ignore[call-arg]

    def attempts_with_output(self, job: int, positions: range, first_attempt: int, limit: int) -> list[Attempt]:
        has_output = "coalesce(stdout_bytes + stderr_bytes, started_at IS NOT NULL)"
        is_unread = f"(position > {positions.start} OR attempt >= {first_attempt})"
        return self.attempts(job, positions, limit, f"{has_output} AND {is_unread}")

    def final_attempt(self, job: int, position: int) -> Attempt | None:
        return next(iter(self.attempts(job, range(position, position + 1), 1, "final")), None)

    def failed_attempts(self, job: Job, limit: int) -> list[Attempt]:
        if not job.failure:
            return []
        positions = range(job.failure.position, job.size)
        # Asking for no more than there are spares reading to the end of an array.
        return self.attempts(job.id, positions, min(limit, job.failed or 1), "final AND state = 'failed'")

    def never_ran(self, job: int, positions: range) -> list[Finished]:
        start = "coalesce((SELECT max(first) FROM never_ran WHERE job = ?1 AND first <= ?2), 0)"
        query = f"SELECT * FROM never_ran WHERE job = ?1 AND first >= {start} AND stop > ?2 AND first < ?3"
        rows = self._db.execute(query, (job, positions.start, positions.stop))
        return [Finished(job, first, stop, attempt, State(state)) for _, first, stop, attempt, state in rows]

    def reopen(self, job: Job, ranges: list[range], only: States) -> tuple[list[Finished], Failure | None]:
        """Marks the ended tasks among these as no longer final. Returns them, and the lowest failure left."""
        reopened = [tasks for positions in ranges for tasks in self._reopen(job.id, positions, only)]
        failure = job.failure
        if failure and any(failure.position in positions for positions in ranges):
            left = [(a.position, a.reason, a.exit_code, a.message) for a in self.failed_attempts(job, 1)]
            unrun = [tasks for tasks in self.never_ran(job.id, range(job.size)) if tasks.state is State.FAILED]
            left += [(tasks.first, "dependency", None, "A dependency was not met.") for tasks in unrun[:1]]
            failure = min(starmap(Failure, left), key=lambda one: one.position, default=None)
        return reopened, failure

    def _reopen(self, job: int, positions: range, only: States) -> list[Finished]:
        condition = f"{_WITHIN} AND final" + " AND state IN ('{}')".format("', '".join(only)) * bool(only)
        values = job, positions.start, positions.stop
        rows = self._db.execute(f"SELECT position, attempt, state FROM attempts WHERE {condition} ORDER BY 1", values)
        if reopened := list(_runs(job, rows)):
            self._db.execute(f"UPDATE attempts SET final = FALSE WHERE {condition}", values)

        for tasks in self.never_ran(job, positions):
            if tasks.state in only or not only:
                first, stop = max(tasks.first, positions.start), min(tasks.stop, positions.stop)
                reopened.append(Finished(job, first, stop, tasks.next_attempt, tasks.state))
                self._db.execute("DELETE FROM never_ran WHERE job = ? AND first = ?", tasks[:2])
                for rest in ((tasks.first, first), (stop, tasks.stop)):
                    if rest[0] < rest[1]:
                        self._db.execute("INSERT INTO never_ran VALUES (?, ?, ?, ?, ?)", (job, *rest, *tasks[3:]))
        return reopened


_WITHIN = "job = ? AND position >= ? AND position < ?"


def _source(selection: Selection, with_ended: bool, block: range) -> tuple[str, list[object]]:
    conditions = {"user = ?": selection.user, "name = ?": selection.name, "queue = ?": selection.queue}
    given = {condition: value for condition, value in conditions.items() if value is not None}
    source = "jobs" if with_ended else "jobs INDEXED BY unfinished_jobs"
    words = ["id >= ? AND id < ?", *["NOT ended"] * (not with_ended), *given]
    return f"{source} WHERE {' AND '.join(words)}", [block.start, block.stop, *given.values()]


def _runs(job: int, rows: Iterator[tuple[int, int, str]]) -> Iterator[Finished]:
    """Joins neighbouring tasks that ended alike."""
    first = stop = last_attempt = 0
    last_state = ""
    for position, attempt, state in rows:
        if (position, attempt, state) != (stop, last_attempt, last_state):
            if last_state:
                yield Finished(job, first, stop, last_attempt + 1, State(last_state))
            first, last_attempt, last_state = position, attempt, state
        stop = position + 1
    if last_state:
        yield Finished(job, first, stop, last_attempt + 1, State(last_state))
