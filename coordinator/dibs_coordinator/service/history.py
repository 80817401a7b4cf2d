"""Questions about jobs and attempts that only the store can answer, since ended work leaves memory."""

from collections.abc import Iterator
from itertools import starmap

from dibs_coordinator.core.model import Attempt, Failure, Finished, Job
from dibs_coordinator.service.store import Store, decode_job
from dibs_shared.api import Listing, Selection, State
from dibs_shared.carbon import Stretch


class History:
    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store.db

    def job(self, id: int) -> Job | None:
        record = self._store.one("SELECT record FROM jobs WHERE id = ?", id)
        return None if record is None else decode_job(record)

    def matching(self, selection: Selection, with_ended: bool) -> list[int]:
        source, values = _source(selection, with_ended)
        return [id for (id,) in self._db.execute(f"SELECT id FROM {source} ORDER BY id", values)]

    def count(self, listing: Listing) -> int:
        source, values = _source(listing, listing.all)
        return int(self._store.one(f"SELECT count(*) FROM {source}", *values))

    def page(self, listing: Listing) -> list[Job]:
        source, values = _source(listing, listing.all)
        if listing.after is not None:
            source += f" AND id {'<' if listing.newest_first else '>'} ?"
            values.append(listing.after)
        query = f"SELECT record FROM {source} ORDER BY id {'DESC' * listing.newest_first} LIMIT ?"
        return [decode_job(record) for (record,) in self._db.execute(query, [*values, listing.limit])]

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
        return self.attempts(job.id, range(job.failure.position, job.size), limit, "final AND state = 'failed'")

    def never_ran(self, job: int, positions: range) -> list[Finished]:
        query = "SELECT * FROM never_ran WHERE job = ? AND stop > ? AND first < ?"
        rows = self._db.execute(query, (job, positions.start, positions.stop))
        return [Finished(job, first, stop, attempt, State(state)) for _, first, stop, attempt, state in rows]

    def reopen(self, job: Job, positions: range, only_failed: bool) -> tuple[list[Finished], Failure | None]:
        """Marks the ended tasks among these as no longer final. Returns them, and the lowest failure left."""
        condition = f"{_WITHIN} AND final" + " AND state = 'failed'" * only_failed
        values = job.id, positions.start, positions.stop
        rows = self._db.execute(f"SELECT position, attempt, state FROM attempts WHERE {condition} ORDER BY 1", values)
        reopened = list(_runs(job.id, rows))
        self._db.execute(f"UPDATE attempts SET final = FALSE WHERE {condition}", values)

        for tasks in self.never_ran(job.id, positions):
            if tasks.state is State.FAILED or not only_failed:
                first, stop = max(tasks.first, positions.start), min(tasks.stop, positions.stop)
                reopened.append(tasks._replace(first=first, stop=stop))
                self._db.execute("DELETE FROM never_ran WHERE job = ? AND first = ?", tasks[:2])
                for rest in (tasks._replace(stop=first), tasks._replace(first=stop)):
                    if rest.first < rest.stop:
                        self._db.execute("INSERT INTO never_ran VALUES (?, ?, ?, ?, ?)", rest)

        failure = job.failure
        if failure and failure.position in positions:
            left = [(a.position, a.reason, a.exit_code, a.message) for a in self.failed_attempts(job, 1)]
            unrun = [tasks for tasks in self.never_ran(job.id, range(job.size)) if tasks.state is State.FAILED]
            left += [(tasks.first, "dependency", None, "A dependency was not met.") for tasks in unrun[:1]]
            failure = min(starmap(Failure, left), key=lambda one: one.position, default=None)
        return reopened, failure


_WITHIN = "job = ? AND position >= ? AND position < ?"


def _source(selection: Selection, with_ended: bool) -> tuple[str, list[object]]:
    conditions = {"user = ?": selection.user, "name = ?": selection.name, "queue = ?": selection.queue}
    given = {condition: value for condition, value in conditions.items() if value is not None}
    return " AND ".join(["jobs WHERE " + ("TRUE" if with_ended else "NOT ended"), *given]), list(given.values())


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
