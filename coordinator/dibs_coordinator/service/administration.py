"""Changes to queues, nodes, volumes and the policy."""

from typing import Any

from msgspec import structs

from dibs_coordinator.core import events, volumes
from dibs_coordinator.core.model import Volume
from dibs_coordinator.core.nodes import Host
from dibs_coordinator.core.queue_rules import find_queue
from dibs_coordinator.service import tokens
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import options as kinds
from dibs_shared.errors import BadInput, Conflict, NeverFits, NotFound
from dibs_shared.settings import NODE_CHANGES, QUEUE_OPTIONS, QueueSpec, changed_policy
from dibs_shared.spec import parse_volume
from dibs_shared.units import format_size

MAX_VOLUMES_PER_USER = 10_000
Options = dict[str, Any]


def allow_only(options: Options, *names: str) -> Options:
    if unknown := options.keys() - names:
        raise BadInput(f"{min(unknown)[:70]!r} is not an option here. It takes {', '.join(names) or 'none'}.")
    return options


def create_queue(coordinator: Coordinator, name: str, options: Options) -> None:
    kinds.check_word(name)
    if "/" in name:
        raise BadInput("A queue's name cannot hold a slash. Use --parent to put it beneath another.")
    if name in coordinator.cluster.queues.by_name:
        raise BadInput(f"Queue {name} exists already. `dibs queue set` changes it.")
    coordinator.apply(events.QueuesChanged([QueueSpec(name, **QUEUE_OPTIONS.read_all(options))]))


def set_queue(coordinator: Coordinator, name: str, options: Options) -> None:
    spec = find_queue(coordinator.cluster, name).spec
    coordinator.apply(events.QueuesChanged([structs.replace(spec, **QUEUE_OPTIONS.read_all(options))]))


def close_queue(coordinator: Coordinator, name: str, options: Options) -> None:
    allow_only(options)
    coordinator.apply(events.QueuesChanged([structs.replace(find_queue(coordinator.cluster, name).spec, closed=True)]))


def open_queue(coordinator: Coordinator, name: str, options: Options) -> None:
    allow_only(options)
    queue = find_queue(coordinator.cluster, name)
    for above in queue.path[1:]:
        if above.spec.closed:
            raise BadInput(f"Queue {name} is beneath {above.name}, which is closed. Open that first.")
    coordinator.apply(events.QueuesChanged([structs.replace(queue.spec, closed=False)]))


def delete_queue(coordinator: Coordinator, name: str, options: Options) -> None:
    allow_only(options)
    coordinator.apply(events.QueuesChanged([], deleted=name))


def set_policy(coordinator: Coordinator, name: str, options: Options) -> None:
    coordinator.apply(events.PolicyChanged(changed_policy(coordinator.cluster.policy, options)))


def find_node(coordinator: Coordinator, name: str) -> Host:
    nodes = coordinator.cluster.nodes
    if name not in nodes.rows:
        raise NotFound(f"There is no node {name!r}. `dibs nodes` lists them.")
    return nodes.hosts[nodes.rows[name]]


def label_node(coordinator: Coordinator, name: str, options: Options) -> None:
    old, change = find_node(coordinator, name).record.settings, NODE_CHANGES.read_all(options)
    gone = change.get("remove", [])
    if missing := set(gone) - {*old.labels, *old.taints, *old.resources}:
        raise BadInput(f"--remove: node {name} has no {min(missing)}. `dibs node show {name}` lists what it has.")
    settings = structs.replace(
        old,
        labels={k: v for k, v in old.labels.items() if k not in gone} | change.get("labels", {}),
        resources={k: v for k, v in old.resources.items() if k not in gone} | change.get("resource", {}),
        taints=sorted({*old.taints} - {*gone} | {*change.get("taint", ())}),
    )
    coordinator.apply(events.NodeConfigured(name, settings))


def drain_node(coordinator: Coordinator, name: str, options: Options) -> None:
    settings = find_node(coordinator, name).record.settings
    reason = kinds.read_text(allow_only(options, "reason").get("reason") or "")[:200]
    coordinator.apply(events.NodeConfigured(name, structs.replace(settings, drained=reason, is_blamed=False)))


def resume_node(coordinator: Coordinator, name: str, options: Options) -> None:
    allow_only(options)
    settings = find_node(coordinator, name).record.settings
    coordinator.apply(events.NodeConfigured(name, structs.replace(settings, drained=None, is_blamed=False)))


def remove_node(coordinator: Coordinator, name: str, options: Options) -> None:
    allow_only(options)
    if find_node(coordinator, name).connected:
        raise Conflict(
            f"The agent of node {name} is connected, and would join again. Drain the node and stop it first."
        )
    if kept := [volume.name for volume in coordinator.cluster.volumes.values() if volume.node == name]:
        raise Conflict(f"Volume {kept[0]} is on node {name}. Give it up first: dibs volume delete --forget {kept[0]}")
    coordinator.apply(events.NodeRemoved(name))
    tokens.forget_node(coordinator, name)


def check_room_for_volumes(coordinator: Coordinator, user: str, names: set[str]) -> None:
    known = coordinator.cluster.volumes
    new = sum((user, name) not in known for name in names)
    if new and new + sum(owner == user for owner, _ in known) > MAX_VOLUMES_PER_USER:
        raise Conflict(f"A user may have {MAX_VOLUMES_PER_USER:,} volumes. `dibs volume delete` some.")


def create_volume(coordinator: Coordinator, user: str, name: str, options: Options) -> None:
    cluster, node = coordinator.cluster, allow_only(options, "size", "node").get("node")
    name, size = parse_volume(f"{name}:{kinds.read_text(options.get('size', ''))}")
    known = cluster.volumes.get((user, name))
    if known and volumes.exists(cluster, known):
        raise BadInput(f"You have a volume {name} already. `dibs volume ls` lists them.")
    check_room_for_volumes(coordinator, user, {name})
    nodes = cluster.nodes
    room = (
        nodes.free["disk"][nodes.rows[find_node(coordinator, str(node)).record.name]]
        if node
        else nodes.capacity["disk"].max(initial=0)
    )
    if size > room and nodes.hosts:
        raise NeverFits(f"Volume {name} needs {format_size(size)}, but there is {format_size(room)}. Ask for less.")
    coordinator.apply(events.VolumeChanged(Volume(user, name, size), node))


def find_unused_volume(coordinator: Coordinator, user: str, name: str) -> Volume:
    volume = coordinator.cluster.volumes.get((user, parse_volume(name)[0]))
    if volume is None:
        raise NotFound(f"You have no volume {name}. `dibs volume ls` lists them.")
    if jobs := volumes.users_of(coordinator.cluster, volume):
        raise Conflict(f"Volume {name} is used by job {jobs[0]}. Wait for it, or cancel it.")
    return volume
