"""Many jobs and their tasks at once, for programs that poll."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import json

from dibs_coordinator.core.model import Job, Span
from dibs_coordinator.core.reasons import Explainer
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import spec_of
from dibs_coordinator.service.slices import paced
from dibs_coordinator.service.store import decode_job
from dibs_shared.api import MAX_PAGE, State
from dibs_shared.indices import Indices
from dibs_shared.rows import Particulars, Row, RowPage, RowQuery

_ROWS_PER_PAGE = 20_000
_STATES = {state.value: state for state in State}
_AMONG = "IN (SELECT value FROM json_each(?))"
_OUTCOME = "state, reason, node, started_at, ended_at, exit_code, attempt, cpu_seconds, peak_mem"
_Outcome = tuple[str, str | None, str, float | None, float, int | None, int, float | None, int | None]


class Tables:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    async def rows(self, call: Call, body: RowQuery) -> RowPage:
        coordinator, rows = self._coordinator, list[Row]()
        blocks = coordinator.history.blocks(with_ended=body.ended_since is not None, after=body.start[0] - 1)
        async for block in paced(coordinator, [range(body.start[0], max(body.ids) + 1)] if body.ids else blocks):
            page = _Table(coordinator, body, block).page()
            rows += page.rows
            if page.next or len(rows) >= _ROWS_PER_PAGE:
                return RowPage(rows, page.next or (block.stop, 0))
        return RowPage(rows, None)


class _Table:
    def __init__(self, coordinator: Coordinator, query: RowQuery, block: range) -> None:
        self._coordinator, self._cluster, self._query = coordinator, coordinator.present(), query
        self._db, self._explainer, self._block = coordinator.store.db, Explainer(self._cluster), block

    def page(self) -> RowPage:
        query, rows = self._query, list[Row]()
        most_jobs = MAX_PAGE if query.particulars else _ROWS_PER_PAGE
        jobs = self._jobs(most_jobs)
        outcomes = self._outcomes([job.id for job in jobs if job.ended_at is not None and not _is_array(job)])
        for job in jobs:
            before, resume = len(rows), None
            if before >= _ROWS_PER_PAGE:
                return RowPage(rows, (job.id, 0))
            if _is_array(job):
                resume = self._add_tasks(rows, job, query.start[1] if job.id == query.start[0] else 0)
            elif job.ask.shape.inside:
                continue
            elif job.ended_at is None:
                rows.append(self._unfinished(job))
            elif job.ended_at >= (query.ended_since or 0):
                rows.append(_ended(job, outcomes.get(job.id)))
            if query.particulars and len(rows) > before:
                rows[before].particulars = self._particulars(job)
            if resume:
                return RowPage(rows, (job.id, resume))
        return RowPage(rows, (jobs[-1].id + 1, 0) if len(jobs) == most_jobs else None)

    def _jobs(self, most: int) -> list[Job]:
        query, live = self._query, self._cluster.jobs
        wanted = {"user": query.users, "queue": query.queues, "name": query.names}
        conditions, values = ["id >= ? AND id < ?"], list[object]([self._block.start, self._block.stop])
        if query.ended_since is None:
            conditions.append("NOT ended")
        else:
            conditions.append("(ended <= 1 OR ended >= ?)")
            values.append(query.ended_since)
        if query.ids:
            conditions.append(f"id {_AMONG}")
            values.append(json.encode(query.ids).decode())
        for column, among in wanted.items():
            if among:
                conditions.append(f"{column} IN ({','.join('?' * len(among))})")
                values += among
        source = f"jobs WHERE {' AND '.join(conditions)} ORDER BY id LIMIT {most}"
        found = self._db.execute(f"SELECT id, CASE WHEN ended THEN record END FROM {source}", values).fetchall()
        return [decode_job(record) if record else live[id] for id, record in found]

    def _outcomes(self, ids: list[int]) -> dict[int, list[_Outcome]]:
        outcomes = defaultdict[int, list[_Outcome]](list)
        query = f"SELECT job, {_OUTCOME} FROM attempts WHERE job {_AMONG} AND final ORDER BY job, position"
        for found in self._db.execute(query, (json.encode(ids).decode(),)):
            outcomes[found[0]].append(found[1:])
        return outcomes

    def _unfinished(self, job: Job) -> Row:
        cluster = self._cluster
        if job.id in cluster.leases_of and (running := cluster.running(job.id)):
            return self._running(job, sorted(running))
        return self._waiting(job, next(cluster.spans_of(job.id)))

    def _waiting(self, job: Job, first: Span) -> Row:
        row = _row(job, State.HELD if job.held else State.PENDING, self._explainer.briefly(job)[0])
        row.attempt = first.attempt
        return row

    def _running(self, job: Job, leases: list[Span]) -> Row:
        first, slot_of = leases[0], self._cluster.slot_of
        is_cancelled = job.cancelling or (first.fates or {}).get(first.first) == "cancel"
        row = _row(job, State.RUNNING, "cancelling" if is_cancelled else None)
        row.nodes = ",".join(dict.fromkeys(slot_of(lease).slot.node for lease in leases))
        row.started_at, row.attempt = first.started_at, first.attempt
        return row

    def _add_tasks(self, rows: list[Row], job: Job, start: int) -> int | None:
        """Returns the position at which the next page goes on, if the ended tasks do not all fit."""
        indices, since = spec_of(self._coordinator, job.id).indices, self._query.ended_since

        def add(row: Row, positions: list[range]) -> None:
            row.indices, row.at_once = _index_ranges(indices, positions), job.at_once
            row.has_last = positions[-1].stop == job.size
            rows.append(row)

        # The unfinished come first, so that a task that ends between two pages is not missed.
        if not start:
            spans = sorted(self._cluster.spans_of(job.id))
            unstarted = [range(span.first + (span.started_at is not None), span.stop) for span in spans]
            if unstarted := [positions for positions in unstarted if positions]:
                add(self._waiting(job, spans[-1]), unstarted)
            for lease in sorted(self._cluster.running(job.id)):
                add(self._running(job, [lease]), [range(lease.first, lease.first + 1)])
        if since is None or (job.ended_at or since) < since:
            return None
        for tasks in () if start else self._coordinator.history.never_ran(job.id, range(job.size)):
            row = _row(job, tasks.state, "dependency" if tasks.state is State.FAILED else None)
            row.ended_at = job.ended_at
            add(row, [range(tasks.first, tasks.stop)])
        source = "attempts WHERE job = ? AND position >= ? AND final AND ended_at >= ? ORDER BY position LIMIT ?"
        found = self._db.execute(f"SELECT position, {_OUTCOME} FROM {source}", (job.id, start, since, _ROWS_PER_PAGE))
        for count, ended in enumerate(found, 1):
            add(_attempted(job, ended[1:]), [range(ended[0], ended[0] + 1)])
            if count == _ROWS_PER_PAGE:
                return int(ended[0]) + 1
        return None

    def _particulars(self, job: Job) -> Particulars:
        spec = spec_of(self._coordinator, job.id)
        patterns = spec.patterns
        files = (patterns.stdin, patterns.stdout, patterns.stderr) if patterns else ("", "", "")
        waits_for = [(parent, str(kind)) for parent, kinds in job.unmet.items() for kind in kinds]
        command = self._coordinator.store.short_command(job.id) or [job.program]
        return Particulars(command, spec.cwd, spec.notes, files, waits_for, spec.once)


def _is_array(job: Job) -> bool:
    return job.is_array or (job.size > 1 and not job.gang)


def _row(job: Job, state: State, reason: str | None) -> Row:
    ask, shape = job.ask, job.ask.shape
    return Row(
        *(job.id, job.name, ask.user, ask.queue, state, reason, job.submitted_at, ask.time),
        *(shape.millicpus / 1000, shape.mem, shape.milligpus / 1000, job.size if job.gang else 1, ask.priority),
    )


def _attempted(job: Job, outcome: _Outcome) -> Row:
    row = _row(job, _STATES[outcome[0]], outcome[1])
    row.nodes, row.started_at, row.ended_at, row.exit_code, row.attempt, row.cpu_seconds, row.peak_mem = outcome[2:]
    return row


def _ended(job: Job, outcomes: list[_Outcome] | None) -> Row:
    row = _attempted(job, outcomes[0]) if outcomes else _row(job, State.CANCELLED, None)
    row.state, row.ended_at = job.outcome or row.state, job.ended_at
    if job.failure:
        row.reason, row.exit_code = job.failure.reason, job.failure.exit_code
    if job.gang and outcomes:
        row.nodes = ",".join(dict.fromkeys(outcome[2] for outcome in outcomes))
    return row


def _index_ranges(indices: Indices, positions: Iterable[range]) -> list[tuple[int, int, int]]:
    joined: list[range] = []
    for one in positions:
        joined[-1:] = (
            [range(joined[-1].start, one.stop)] if joined and joined[-1].stop == one.start else [*joined[-1:], one]
        )
    return [(part[0], part[-1], part.step) for one in joined for part in indices.at(one)]
