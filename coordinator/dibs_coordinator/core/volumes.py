"""Volumes: each is put on a node by the first task that uses it, and draws later ones there."""

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.events import VolumeChanged
from dibs_coordinator.core.model import Ask, Slot, Volume
from dibs_coordinator.core.nodes import Column


def of(cluster: Cluster, ask: Ask) -> list[Volume]:
    return [cluster.volumes.get((ask.user, name)) or Volume(ask.user, name, size) for name, size in ask.shape.volumes]


def space_to_find(cluster: Cluster, ask: Ask) -> int:
    return sum(volume.size for volume in of(cluster, ask) if volume.node is None)


def restrict(cluster: Cluster, ask: Ask, counts: Column, when_empty: bool) -> None:
    nodes = cluster.nodes
    for volume in of(cluster, ask):
        if volume.node is not None:
            row = nodes.rows[volume.node]
            counts[:row] = counts[row + 1 :] = 0
    if space := space_to_find(cluster, ask):
        left = (nodes.capacity if when_empty else nodes.free)["disk"] - space
        counts[left < 0] = 0
        if scratch := dict(ask.shape.amounts).get("disk"):
            counts.clip(max=(left // scratch).clip(min=0), out=counts)


def record(cluster: Cluster, volume: Volume) -> None:
    cluster.volumes[volume.user, volume.name] = cluster.effects.volumes[f"{volume.user}/{volume.name}"] = volume


def move(cluster: Cluster, volume: Volume, node: str | None) -> None:
    for name, sign in ((volume.node, -1), (node, 1)):
        if name is not None:
            cluster.nodes.set_aside(cluster.nodes.rows[name], sign * volume.size)
    volume.node, volume.has_data = node, volume.has_data and node is not None
    record(cluster, volume)
    cluster.rules_changed()


def place(cluster: Cluster, ask: Ask, node: str) -> None:
    for volume in of(cluster, ask):
        if volume.node is None:
            move(cluster, volume, node)


def note_use(cluster: Cluster, ask: Ask) -> None:
    for volume in of(cluster, ask):
        if not volume.has_data:
            volume.has_data = True
            record(cluster, volume)


def revert_if_unused(cluster: Cluster, closed: Slot) -> None:
    """A volume whose tasks never came to run gives its space back."""
    others = [slot.ask for slot in cluster.host_of(closed).slots.values() if slot.ask.user == closed.ask.user]
    for volume in of(cluster, closed.ask):
        if not volume.has_data and not any(volume.name in dict(ask.shape.volumes) for ask in others):
            move(cluster, volume, None)


def on_changed(cluster: Cluster, event: VolumeChanged) -> None:
    volume = event.volume
    move(cluster, volume, event.node)
    volume.has_data = event.node is not None  # Put there by hand, it stays.
    if event.deleted:
        del cluster.volumes[volume.user, volume.name]
        cluster.effects.volumes[f"{volume.user}/{volume.name}"] = None
