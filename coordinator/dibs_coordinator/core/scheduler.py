"""The way into the core: `handle` each event, then `decide`, then save and perform the effects."""

from collections.abc import Callable
from typing import Any

from dibs_coordinator.core import commands, events, reports, rounds
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.effects import Effects

HANDLERS: dict[type[events.Event], Callable[[Cluster, Any], None]] = {
    events.Submitted: commands.on_submitted,
    events.Cancelled: commands.on_cancelled,
    events.Held: commands.on_held,
    events.Requeued: commands.on_requeued,
    events.Paused: commands.on_paused,
    events.NodeConnected: reports.on_connected,
    events.NodeSilent: reports.on_silent,
    events.NodeDiskChanged: reports.on_disk_changed,
    events.NodeReported: reports.on_reported,
    events.NodeSettled: reports.on_settled,
}


def handle(cluster: Cluster, event: events.Event, now: float) -> None:
    """A handler that refuses an event raises a `DibsError` before it has changed anything."""
    cluster.now = now
    HANDLERS[type(event)](cluster, event)


def decide(cluster: Cluster, now: float) -> Effects:
    cluster.now = now
    if cluster.round_due:
        rounds.run_round(cluster)
    return cluster.take_effects()
