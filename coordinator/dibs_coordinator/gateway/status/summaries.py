"""The whole cluster in a few figures: its health, what is free, and who holds what."""

import socket
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from heapq import nlargest
from math import inf

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.nodes import GPUS_LEFT, Host
from dibs_coordinator.core.queues import Account
from dibs_coordinator.gateway import overview
from dibs_coordinator.gateway.status.recorder import RESOURCES, Recorder, Use, capacity, total
from dibs_shared import status
from dibs_shared.carbon import Load
from dibs_shared.units import plain_amount

NODE_STATES = ("up", "silent", "draining", "drained", "disk-full", "mem-short")
_TROUBLES_SHOWN, _USERS_SHOWN, _QUEUES_SHOWN = 5, 8, 200


def unhealthy(cluster: Cluster) -> list[Host]:
    """The nodes that take no work."""
    return [cluster.nodes.hosts[row] for row in (~cluster.nodes.takes_work).nonzero()[0].tolist()]


def worst_first(hosts: list[Host]) -> list[Host]:
    """A node that was drained on purpose is the least news."""
    return sorted(hosts, key=lambda host: (host.connected, host.record.settings.drained is not None))


def node_states(cluster: Cluster) -> dict[str, int]:
    states = Counter(overview.node_state(host) for host in unhealthy(cluster))
    states["up"] = len(cluster.nodes.hosts) - states.total()
    return {state: states[state] for state in NODE_STATES}


def whole(cluster: Cluster, recorder: Recorder, span: status.Span, link: str | None) -> status.Overview:
    troubled, running = unhealthy(cluster), len(cluster.leases_of)
    accounts = [account for queue in cluster.queues.by_name.values() for account in queue.accounts.values()]
    return status.Overview(
        name=socket.gethostname(),
        link=link,
        nodes=node_states(cluster),
        troubles=[
            status.Trouble(host.record.name, overview.node_state(host), host.record.settings.drained or "")
            for host in worst_first(troubled)[:_TROUBLES_SHOWN]
        ],
        trouble_count=len(troubled),
        supplies={resource: _supply(cluster, resource, recorder.whole) for resource in RESOURCES},
        running=running,
        waiting=len(cluster.jobs) - running,
        users=_largest_users(cluster, recorder, accounts),
        user_count=sum(map(bool, cluster.jobs_by_user.values())),
        plot=recorder.cluster_plot(span),
    )


def _supply(cluster: Cluster, resource: str, use: Use) -> status.Supply:
    nodes, queues = cluster.nodes, cluster.queues
    free = nodes.free[GPUS_LEFT if resource == "gpus" else resource].clip(0) * nodes.takes_work
    amounts = {
        "total": nodes.totals[resource],
        "requested": queues.root.held.get(resource, 0),
        "free": int(free.sum()),
        "most_free": int(free.max(initial=0)),
        "waiting": sum(queue.waiting.get(resource, 0) for queue in queues.by_name.values()),
    }
    return status.Supply(used=use.used(resource), **{key: plain_amount(resource, one) for key, one in amounts.items()})


def load(cluster: Cluster) -> Load:
    """Enough of it to show. The planner's own goes through every running task."""
    cpus, _, gpus = capacity(cluster).values()
    return Load((cpus, 0, gpus), ordinary=[(inf, (_plain(cluster.queues.root.held)["cpus"], 0, 0))])


def _plain(amounts: Mapping[str, int]) -> dict[str, float]:
    return {resource: plain_amount(resource, amounts.get(resource, 0)) for resource in RESOURCES}


def _largest_users(cluster: Cluster, recorder: Recorder, accounts: Iterable[Account]) -> list[status.UserUse]:
    by_user = defaultdict[str, list[Account]](list)
    for account in accounts:
        user = account.past.user
        is_measured = (account.queue.name, user) in recorder.by_account and cluster.jobs_by_user.get(user)
        if account.lines or account.share or is_measured:
            by_user[user].append(account)
    largest = nlargest(_USERS_SHOWN, sorted(by_user), key=lambda user: sum(one.share for one in by_user[user]))
    return [_user(cluster, recorder, user, by_user[user]) for user in largest]


def _user(cluster: Cluster, recorder: Recorder, user: str, accounts: list[Account]) -> status.UserUse:
    held, totals = Counter[str](), cluster.nodes.totals
    for account in accounts:
        held.update(account.held)
    use = total([recorder.by_account.get((account.queue.name, user), Use()) for account in accounts])
    return status.UserUse(
        name=user,
        jobs=cluster.jobs_by_user.get(user, 0),
        share=max(held[resource] / max(totals[resource], held[resource], 1) for resource in RESOURCES),
        requested=_plain(held),
        used={resource: use.used(resource) for resource in RESOURCES},
    )


def queues(cluster: Cluster, recorder: Recorder) -> status.Queues:
    """Where there are too many to show, those without jobs are left out first."""
    infos, by_name = overview.queues(cluster), cluster.queues.by_name
    shown = (infos if len(infos) <= _QUEUES_SHOWN else [info for info in infos if info.jobs])[:_QUEUES_SHOWN]
    top = len(by_name[infos[0].name].path)
    rows = [
        status.QueueStatus(
            info,
            len(by_name[info.name].path) - top,
            _largest_users(cluster, recorder, by_name[info.name].accounts.values()),
        )
        for info in shown
    ]
    return status.Queues(rows, len(infos), capacity(cluster))
