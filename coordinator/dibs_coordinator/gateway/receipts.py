"""The route on which a hub hands over jobs, and hears how they and this cluster are."""

from dibs_coordinator.gateway.http import Call
from dibs_coordinator.gateway.views import Views
from dibs_coordinator.planner import reading
from dibs_coordinator.service import handovers
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target
from dibs_shared.carbon import Orders, Receipt, Receipts


class Desk:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    async def take_orders(self, call: Call, body: Orders) -> Receipts:
        coordinator = self._coordinator
        coordinator.flush()
        refusals = {id: handovers.refusal_of(coordinator, call.caller, *trial) for id, trial in body.trials.items()}
        done = [(order, handovers.obey(coordinator, call.caller, order)) for order in body.orders]
        await coordinator.committed()
        views = Views(coordinator)
        receipts = {order.key: self._receipt(views, one) if one else Receipt() for order, one in done}
        theirs = {one.job: order.is_movable for order, one in done if one and one.job}
        load = reading.load_of(coordinator.cluster, theirs, {id for id, is_movable in theirs.items() if is_movable})
        return Receipts(coordinator.store.cluster_id, load, receipts, refusals)

    def _receipt(self, views: Views, handover: handovers.Handover) -> Receipt:
        cluster, history = self._coordinator.cluster, self._coordinator.history
        receipt = Receipt(handover.serial, handover.requeues, handover.refusal)
        if handover.job and (job := cluster.jobs.get(handover.job) or history.job(handover.job)):
            receipt.job, receipt.running_since = views.info(Target(job)), reading.running_since(cluster, job.id)
            receipt.stretches = [] if job.unfinished else history.stretches(job.id)
        return receipt
