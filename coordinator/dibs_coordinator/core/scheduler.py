"""The way into the core: `handle` each event, then `decide`, then save and perform the effects."""

from collections.abc import Callable
from typing import Any

from dibs_coordinator.core import (
    commands,
    events,
    flexible,
    leasing,
    membership,
    recovery,
    reports,
    silence,
    slots,
    volumes,
)
from dibs_coordinator.core.cluster import NEVER, Cluster
from dibs_coordinator.core.effects import Effects
from dibs_coordinator.core.rounds import MAX_STEPS, Round

_STEPS_PER_ROUND = 100

HANDLERS: dict[type[events.Event], Callable[[Cluster, Any], None]] = {
    events.Submitted: commands.on_submitted,
    events.Cancelled: commands.on_cancelled,
    events.Dismissed: commands.on_dismissed,
    events.Held: commands.on_held,
    events.Requeued: commands.on_requeued,
    events.Updated: commands.on_updated,
    events.Suspended: flexible.on_suspended,
    events.EndedElsewhere: flexible.on_ended_elsewhere,
    events.Paused: commands.on_paused,
    events.Restored: recovery.on_restored,
    events.QueuesChanged: commands.on_queues_changed,
    events.PolicyChanged: commands.on_policy_changed,
    events.VolumeChanged: volumes.on_changed,
    events.NodeConnected: membership.on_connected,
    events.NodeSilent: membership.on_silent,
    events.NodeTurnedAway: silence.on_turned_away,
    events.NodeMeasured: membership.on_measured,
    events.NodeConfigured: membership.on_configured,
    events.NodeRemoved: membership.on_removed,
    events.NodeReported: reports.on_reported,
    events.NodeSettled: membership.on_settled,
}


def handle(cluster: Cluster, event: events.Event, now: float) -> None:
    """A handler that refuses an event raises a `DibsError` before it has changed anything."""
    cluster.now = now
    HANDLERS[type(event)](cluster, event)


def decide(cluster: Cluster, now: float) -> Effects:
    """Call it again at once while `round_due` is set, and otherwise by `wake_at`."""
    cluster.now = now
    if cluster.blame.verdicts:
        membership.drain_the_blamed(cluster)
    if now >= cluster.roll_call_at:
        silence.call_roll(cluster)
    if cluster.round_due or now >= cluster.wake_at:
        cluster.wake_at = cluster.paused_until if cluster.paused else NEVER
        cluster.round_due = not cluster.paused and not _run_round(cluster)
    cluster.wake(cluster.roll_call_at)
    # A claim on one of these may have been put off until it is bound.
    cluster.round_due |= bool(cluster.effects.won and cluster.lines.by_key)
    return cluster.take_effects()


def _run_round(cluster: Cluster) -> bool:
    if cluster.gpus_idle_since:
        membership.take_back_idle_gpus(cluster)
    if cluster.leaving or cluster.deferred:
        slots.evict_overdue(cluster)
        slots.bind_deferred(cluster)
    if not (cluster.lines.by_key or cluster.deep or cluster.targets):
        return True
    steps = 0
    # Binds wait for the rounds to settle, so that a claim can undo one instead of evicting it.
    while not (round := Round(cluster)).run():
        if (steps := steps + round.steps + _STEPS_PER_ROUND) > MAX_STEPS:
            return False
    if cluster.claims_changed and cluster.deep:
        leasing.recall(cluster, round)
    leasing.deepen(cluster, round)
    cluster.claims_changed = False
    return True
