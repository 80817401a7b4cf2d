"""Signals for running tasks. They change nothing in the books, so they go straight to the nodes."""

from functools import partial

from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.service.lookup import find
from dibs_shared import api, link
from dibs_shared.spec import parse_signal


class Signals:
    def __init__(self, agents: Agents) -> None:
        self._agents = agents

    async def send(self, call: Call, body: api.Signalling) -> api.Ids:
        number, cluster = parse_signal(body.signal), self._agents.coordinator.present()
        target = find(self._agents.coordinator, call.part("id"))
        leases = target.running(cluster)
        if target.job.gang and target.job.gang.led:
            leases = [lease for lease in leases if lease.first == 0]
        for slot, lease, position in [(cluster.slot_of(one).slot, one.id, one.first) for one in leases]:
            order = partial(link.Signal, slot=slot.id, lease=lease, position=position, number=int(number), to=body.to)
            await self._agents.ask(slot.node, order)
        return api.Ids([target.job.id] if leases else [])
