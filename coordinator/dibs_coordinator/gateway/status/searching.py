"""Finds one page of nodes or jobs."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from heapq import nsmallest
from itertools import islice

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Job, Node
from dibs_coordinator.core.nodes import GPUS_LEFT
from dibs_coordinator.core.reasons import Explainer
from dibs_coordinator.gateway import overview
from dibs_coordinator.gateway.status.pacing import Pacer
from dibs_coordinator.gateway.status.texts import BLOCK, MAX_JOBS_SEARCHED, JobTexts, folded
from dibs_coordinator.gateway.views import Views
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target
from dibs_coordinator.service.store import decode_job
from dibs_shared import api, status

NODES_PER_PAGE, JOBS_PER_PAGE, WAITS_SHOWN = 24, 50, 4
_MAX_WORDS, _LONGEST_COMMAND = 8, 200
_LIVE = ("running", "waiting")


@lru_cache(maxsize=1)
def in_natural_order(names: tuple[str, ...]) -> list[int]:
    """Their positions, with n9 before n10."""
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in names]
    return sorted(range(len(names)), key=keys.__getitem__)


def _text_of(node: Node) -> str:
    labels = (f"{key}={value}" for key, value in node.settings.labels.items())
    return " ".join([node.name, *labels, *{gpu.model for gpu in node.hardware.gpus}]).lower()


def nodes(cluster: Cluster, query: status.NodesQuery) -> status.FoundNodes:
    table, hosts = cluster.nodes, cluster.nodes.hosts
    rows = in_natural_order(tuple(table.rows))
    if query.show != "all":
        column = table.free[GPUS_LEFT if query.show == "free-gpus" else "cpus"]
        wanted = (~table.takes_work if query.show == "trouble" else table.takes_work & (column > 0)).tolist()
        rows = [row for row in rows if wanted[row]]
    for word in query.search.lower().split()[:_MAX_WORDS]:
        rows = [row for row in rows if word in _text_of(hosts[row].record)]
    page = [overview.node(cluster, hosts[row].record.name) for row in rows[query.skip : query.skip + NODES_PER_PAGE]]
    return status.FoundNodes(page, len(rows), NODES_PER_PAGE)


def _rows(coordinator: Coordinator, jobs: list[Job]) -> list[api.JobInfo]:
    views = Views(coordinator)
    infos = [views.info(Target(job)) for job in jobs]
    for info in infos:
        info.command = [word[:_LONGEST_COMMAND] for word in info.command[:20]]
    return infos


def waits(coordinator: Coordinator, user: str) -> status.Waits:
    """The head of a line tells why all of it waits. Then come jobs in no line, and last those that run in part."""
    cluster = coordinator.present()
    heads, in_line = {line.head for line in cluster.lines.by_key.values()}, cluster.lines.by_job
    others = cluster.waiting.keys() - in_line.keys() if len(cluster.waiting) > len(in_line) else set()
    running = {id for id in heads | others if id in cluster.leases_of}
    groups = [heads - running, others - running, running]
    own = [{id for id in ids if cluster.jobs[id].ask.user == user} for ids in groups if cluster.jobs_by_user.get(user)]
    first = [id for ids in (own if any(own) else groups) for id in nsmallest(WAITS_SHOWN, ids)][:WAITS_SHOWN]
    infos, explainer = _rows(coordinator, [cluster.jobs[id] for id in first]), Explainer(cluster)
    for info in infos:
        info.message = info.message or explainer.briefly(cluster.jobs[info.id])[1]
    return status.Waits(infos, are_own=any(own))


async def jobs(coordinator: Coordinator, texts: JobTexts, query: status.JobsQuery) -> status.FoundJobs:
    coordinator.flush()
    newest, words, pacer = coordinator.store.next_job_id(), folded(query.search).split()[:_MAX_WORDS], Pacer()
    stop = min(query.before or newest, newest)
    last = 0 if query.state in _LIVE and not words else max(0, stop - MAX_JOBS_SEARCHED) // BLOCK
    named = [int(words[0])] if len(words) == 1 and re.fullmatch(rb"[0-9]{1,18}", words[0]) else []
    found = list(_matching(coordinator, query, named)) if query.before is None else []
    for block in range((stop - 1) // BLOCK, last - 1, -1):
        ids: Sequence[int] = range(block * BLOCK, min(stop, (block + 1) * BLOCK))
        if words:
            ids = [id for id in texts.matching(block, words) if id < stop and id not in named]
        found += islice(_matching(coordinator, query, ids), JOBS_PER_PAGE + 1 - len(found))
        if len(found) > JOBS_PER_PAGE:
            break
        if pacer.is_due():
            await pacer.pause()
            coordinator.flush()
    before = found[JOBS_PER_PAGE - 1] if len(found) > JOBS_PER_PAGE else last * BLOCK or None
    # Any of them may have been erased during a pause.
    page = (coordinator.cluster.jobs.get(id) or coordinator.history.job(id) for id in found[:JOBS_PER_PAGE])
    return status.FoundJobs(_rows(coordinator, list(filter(None, page))), before)


def _matching(coordinator: Coordinator, query: status.JobsQuery, ids: Sequence[int]) -> Iterator[int]:
    """Those of the ids, which rise, that have the query's state, user and queue. The newest first."""
    cluster, state = coordinator.cluster, query.state
    if state in _LIVE:
        among = cluster.leases_of.keys() if state == "running" else cluster.waiting.keys()
        ids = sorted(among & ids)
    if not ids:
        return
    conditions = [
        "id BETWEEN :first AND :last",
        *(f"{key} = :{key}" for key in ("user", "queue") if getattr(query, key)),
    ]
    # A record names its count of tasks in a state only if that is not zero, which spares decoding most.
    conditions += ["ended AND instr(record, CAST(:state AS BLOB))"] * (state not in ("all", *_LIVE))
    values = {"first": ids[0], "last": ids[-1], "user": query.user, "queue": query.queue, "state": state}
    sql = f"SELECT id, record FROM jobs WHERE {' AND '.join(conditions)} ORDER BY id DESC"
    wanted = ids if isinstance(ids, range) else set(ids)
    for id, record in coordinator.store.db.execute(sql, values).fetchall():
        if id in wanted and (state in ("all", *_LIVE) or decode_job(record).outcome == state):
            yield id
