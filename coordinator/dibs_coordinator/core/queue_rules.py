"""Which queues take jobs, and which changes to the tree of queues make sense."""

import numpy as np
from msgspec import structs

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.queues import Queue, amounts_of
from dibs_shared.errors import BadInput, NotFound
from dibs_shared.settings import DEFAULT, ROOT, QueueSpec
from dibs_shared.units import count_of, describe_amount, parse_duration

MAX_QUEUES = 10_000
MAX_QUEUE_DEPTH = 16


def find_queue(cluster: Cluster, name: str) -> Queue:
    if name not in cluster.queues.by_name:
        raise NotFound(f"There is no queue {name!r}. `dibs queue ls` lists them.")
    return cluster.queues.by_name[name]


def open_queue(cluster: Cluster, name: str, user: str) -> Queue:
    queue = find_queue(cluster, name)
    if queue.children:
        children = ", ".join(child.name for child in queue.children[:10])
        raise BadInput(f"Queue {name} has children, so it takes no jobs. Use one of them: {children}.")
    for above in queue.path:
        if above.spec.closed:
            raise BadInput(f"Queue {name} is {queue.state}. Use another, or run `dibs queue open {above.name}`.")
        if not _lets_in(cluster, above, user):
            fix = "Use another --queue; `dibs queue ls` says who may use each."
            raise BadInput(f"Queue {above.name} does not list {user} among its users. {fix}")
    return queue


def _lets_in(cluster: Cluster, queue: Queue, user: str) -> bool:
    if (users := queue.spec.users) is None or user in users:
        return True
    return any(cluster.queues.is_in_group(user, name[1:]) for name in users if name.startswith("@"))


def check_queues(cluster: Cluster, changed: list[QueueSpec], deleted: str | None) -> None:
    before = cluster.queues.by_name
    specs = {name: queue.spec for name, queue in before.items()} | {spec.name: spec for spec in changed}
    if len(specs) > MAX_QUEUES:
        raise BadInput(f"There may be {MAX_QUEUES:,} queues. Delete some.")
    if deleted:
        queue = find_queue(cluster, deleted)
        if deleted in (ROOT, DEFAULT):
            raise BadInput(
                f"Queue {deleted} cannot be deleted." + " `dibs queue close` stops its use." * (deleted != ROOT)
            )
        if queue.children:
            raise BadInput(f"Queue {deleted} has children. Delete or move them first.")
        if queue.jobs:
            raise BadInput(f"Queue {deleted} has {count_of(queue.jobs, 'job')}. Close it and wait, or cancel them.")
    if structs.replace(specs[ROOT], parent=ROOT, closed=False, guarantee=None, deserved=None) != specs[ROOT]:
        raise BadInput("Queue root is the whole cluster. It cannot be closed, moved, or given a due.")
    guarantees: dict[str, dict[str, int]] = {name: {} for name in specs}
    paths = {name: _path(specs, name) for name in specs}
    for name in sorted(specs, key=lambda name: -len(paths[name])):
        spec, sums = specs[name], guarantees[name]
        for resource, amount in amounts_of(spec.guarantee).items():
            sums[resource] = max(sums.get(resource, 0), amount)
        if name != ROOT:
            for resource, amount in sums.items():
                guarantees[spec.parent][resource] = guarantees[spec.parent].get(resource, 0) + amount
            if spec.parent == DEFAULT or (spec.parent in before and before[spec.parent].jobs):
                raise BadInput(f"Queue {spec.parent} takes jobs, so it cannot have children. Choose another --parent.")
        for resource, amount in sums.items() if name == ROOT and cluster.nodes.hosts else ():
            there = cluster.nodes.pools.get(resource) or int(np.sum(cluster.nodes.capacity.get(resource, 0)))
            if amount > max(there, before[ROOT].guarantee.get(resource, 0)):
                asked, has = describe_amount(resource, amount), describe_amount(resource, there)
                raise BadInput(f"--guarantee: they would come to {asked}, but the cluster has {has}. Ask for less.")
        _check_amounts(spec, sums, [specs[above] for above in paths[name]])


def _path(specs: dict[str, QueueSpec], name: str) -> list[str]:
    path = [name]
    while path[-1] != ROOT:
        parent = specs[path[-1]].parent
        if parent not in specs:
            raise NotFound(f"--parent: there is no queue {parent!r}. Create it first.")
        if parent in path:
            raise BadInput(f"--parent: that makes a cycle, {' > '.join([*path, parent])}. Choose another.")
        if len(path) == MAX_QUEUE_DEPTH:
            raise BadInput(f"--parent: queues may nest {MAX_QUEUE_DEPTH} deep. Choose one higher up.")
        path.append(parent)
    return path


def _check_amounts(spec: QueueSpec, guarantee: dict[str, int], path: list[QueueSpec]) -> None:
    deserved = amounts_of(spec.deserved)
    limits = [(f"the cap of queue {above.name}", amounts_of(above.cap)) for above in path]
    for what, amounts, bounds in (
        ("guaranteed", guarantee, [*limits, ("its deserved amount", deserved)]),
        ("deserving", deserved, limits),
    ):
        for bound, most in bounds:
            for resource in amounts.keys() & most.keys():
                if amounts[resource] > most[resource]:
                    raise BadInput(
                        f"Queue {spec.name} would be {what} {describe_amount(resource, amounts[resource])}, but "
                        f"{bound} is {describe_amount(resource, most[resource])}. Raise that, or ask for less."
                    )
    for above in path:
        if spec.default_time and above.max_time and parse_duration(spec.default_time) > parse_duration(above.max_time):
            raise BadInput(f"--default-time {spec.default_time} is above the --max-time of {above.name}. Lower it.")
