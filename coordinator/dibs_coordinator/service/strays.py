"""Users' dealings with tasks that a restored store has no lease for."""

from collections.abc import Collection, Iterator

from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared.api import Selection
from dibs_shared.errors import Conflict
from dibs_shared.link import Evict, Stray


def _all(coordinator: Coordinator) -> Iterator[tuple[str, Stray]]:
    for host in coordinator.cluster.nodes.hosts if coordinator.cluster.restored_at_id else ():
        yield from ((host.record.name, stray) for stray in host.strays.values())


def stop(coordinator: Coordinator, jobs: Collection[int]) -> None:
    for node, stray in _all(coordinator):
        if stray.job in jobs and node in coordinator.links:
            order = Evict(stray.slot, stray.lease, stray.position, "cancelled")
            coordinator.send_after_commit(coordinator.links[node], order)


def stop_unknown(coordinator: Coordinator, caller: Caller, selection: Selection) -> list[int]:
    """Takes the ids of jobs that only an agent knows out of the selection, and returns them."""
    theirs = {stray.job for _, stray in _all(coordinator) if caller.is_admin or stray.user == caller.name}
    named = set(map(str, selection.ids)) if theirs else ()
    unknown = [id for id in sorted(theirs) if str(id) in named and not coordinator.history.job(id)]
    if unknown:
        selection.ids = [id for id in selection.ids if str(id) not in map(str, unknown)]
        stop(coordinator, unknown)
    return unknown


def refuse_if_running(coordinator: Coordinator, jobs: Collection[int]) -> None:
    for node, stray in _all(coordinator):
        if stray.job in jobs and coordinator.cluster.jobs[stray.job].restored:
            raise Conflict(f"A task of job {stray.job} is running on node {node}. Wait for its end, or cancel the job.")
