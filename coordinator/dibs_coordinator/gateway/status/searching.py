"""Finds one page of nodes or jobs."""

import re
from collections.abc import Iterator
from functools import lru_cache
from heapq import nsmallest
from itertools import islice

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Job, Node
from dibs_coordinator.core.nodes import GPUS_LEFT
from dibs_coordinator.gateway import overview
from dibs_coordinator.gateway.status.pacing import Pacer
from dibs_coordinator.gateway.views import Views
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.operations import Target
from dibs_coordinator.service.store import decode_job
from dibs_shared import api, status

NODES_PER_PAGE, JOBS_PER_PAGE, WAITS_SHOWN = 24, 50, 5
MAX_JOBS_SEARCHED = 200_000
_IDS_PER_QUERY, _MAX_WORDS, _LONGEST_COMMAND = 2000, 8, 200
# A spec begins with its command. What follows its key "env" is secret, so not even the time taken may depend on it.
_HAS_WORD = (
    "(instr(lower(name || ' ' || user || ' ' || queue), {word}) OR (SELECT instr(lower(CAST("
    "coalesce(nullif(substr(spec, 1, instr(spec, x'a3656e76')), x''), spec) AS TEXT)), {word}) "
    "FROM specs WHERE job = id))"
)


def _fold(text: str) -> str:
    """As SQLite does: only ASCII has cases."""
    return text.encode().lower().decode()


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
    """The head of each line tells why all of that line waits. After those come jobs that are in no line."""
    cluster = coordinator.present()
    heads, in_line = [line.head for line in cluster.lines.by_key.values()], cluster.lines.by_job
    others = cluster.waiting.keys() - in_line.keys() if len(cluster.waiting) > len(in_line) else set()
    groups = [heads, list(others - cluster.leases_of.keys())]
    own = [
        [id for id in group if cluster.jobs[id].ask.user == user] for group in groups if cluster.jobs_by_user.get(user)
    ]
    ids = [id for group in (own if any(own) else groups) for id in nsmallest(WAITS_SHOWN, group)]
    return status.Waits(_rows(coordinator, [cluster.jobs[id] for id in ids[:WAITS_SHOWN]]), are_own=any(own))


async def jobs(coordinator: Coordinator, query: status.JobsQuery) -> status.FoundJobs:
    coordinator.flush()
    found, pacer, newest = list[Job](), Pacer(), coordinator.store.next_job_id()
    stop = min(query.before or newest, newest)
    last = max(0, stop - MAX_JOBS_SEARCHED) if query.search or query.state not in ("running", "waiting") else 0
    words = _fold(query.search).split()[:_MAX_WORDS]
    if re.fullmatch(r"[0-9]{1,18}", query.search.strip()) and query.before is None:
        found += filter(None, [coordinator.history.job(int(query.search))])
    named = [job.id for job in found]
    while stop > last and len(found) <= JOBS_PER_PAGE:
        ids, stop = range(max(last, stop - _IDS_PER_QUERY), stop), max(last, stop - _IDS_PER_QUERY)
        matches = (job for job in _matching(coordinator, query, words, ids) if job.id not in named)
        found += islice(matches, JOBS_PER_PAGE + 1 - len(found))
        if pacer.is_due():
            await pacer.pause()
            coordinator.flush()
    before = found[JOBS_PER_PAGE - 1].id if len(found) > JOBS_PER_PAGE else last if last > 1 else None
    # Any of them may have changed, or been erased, during a pause.
    current = (coordinator.cluster.jobs.get(job.id) or coordinator.history.job(job.id) for job in found[:JOBS_PER_PAGE])
    return status.FoundJobs(_rows(coordinator, list(filter(None, current))), before)


def _matching(coordinator: Coordinator, query: status.JobsQuery, words: list[str], ids: range) -> Iterator[Job]:
    """The newest first. SQL narrows them down, and what it cannot see inside a record is checked here."""
    cluster, is_live = coordinator.cluster, query.state in ("running", "waiting")
    if query.state == "running" and cluster.leases_of.keys().isdisjoint(ids):
        return
    conditions = [
        "id >= :first AND id < :stop",
        *(f"{key} = :{key}" for key in ("user", "queue") if getattr(query, key)),
    ]
    conditions += ["NOT ended"] if is_live else [] if query.state == "all" else ["ended"]
    # A record names these counts only when they are not zero.
    conditions += ["instr(record, CAST(:state AS BLOB))"] * (not is_live and query.state != "all")
    conditions += [_HAS_WORD.format(word=f":word{number}") for number in range(len(words))]
    values = {"first": ids.start, "stop": ids.stop, "user": query.user, "queue": query.queue, "state": query.state}
    values |= {f"word{number}": word for number, word in enumerate(words)}
    sql = f"SELECT id, record FROM jobs WHERE {' AND '.join(conditions)} ORDER BY id DESC"
    for id, record in coordinator.store.db.execute(sql, values):
        if is_live and not (id in cluster.leases_of if query.state == "running" else id in cluster.waiting):
            continue
        job = decode_job(record)
        if (is_live or query.state in ("all", job.outcome)) and (not words or _has_words(coordinator, job, words)):
            yield job


def _has_words(coordinator: Coordinator, job: Job, words: list[str]) -> bool:
    command = coordinator.store.short_command(job.id) or [job.program]
    text = _fold(" ".join([job.name, job.ask.user, job.ask.queue, *command]))
    return all(word in text for word in words)
