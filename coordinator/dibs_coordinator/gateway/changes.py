"""The routes that change something. Each is answered after its commit, and carried out once for its key."""

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Annotated, Any
from weakref import WeakValueDictionary

from dibs_coordinator.core.events import VolumeChanged
from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.gateway.http import Call, Handle
from dibs_coordinator.service import administration, submitting
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.administration import Options
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.slices import Steps, run_once
from dibs_shared import api
from dibs_shared.errors import BadInput, Conflict, Denied, NotFound
from dibs_shared.link import DeleteVolume

# Recalls are confirmed in milliseconds. This only bounds the wait for a node that has just died.
_RECALL_WAIT_SECONDS = 2
KeyedIds = Annotated[api.Ids, "The request may carry an Idempotency-Key."]


def _key_of(call: Call) -> str | None:
    key = call.request.headers.get("Idempotency-Key")
    if key and not (key.isascii() and len(key) <= 200):
        raise BadInput("An Idempotency-Key is at most 200 ASCII characters.")
    return key and f"{call.caller.name} {key} {call.request.path}".encode(errors="replace").decode()


class Changes:
    def __init__(self, coordinator: Coordinator, agents: Agents) -> None:
        self._coordinator, self._agents = coordinator, agents
        self._turns = WeakValueDictionary[str, asyncio.Lock]()  # A request may be sent again while it is under way.

    def by(self, operation: Callable[[Coordinator, Caller, Any], list[int]], kind: type[api.Request]) -> Handle:
        async def handle(call: Call, body: api.Request) -> KeyedIds:
            return api.Ids(await self._once(call, partial(operation, self._coordinator, call.caller, body)))

        handle.__annotations__["body"] = kind
        return handle

    def in_slices(
        self,
        operation: Callable[[Coordinator, Caller, Any, list[int]], Steps],
        kind: type[api.Selection],
        recalls: bool = False,
    ) -> Handle:
        async def handle(call: Call, body: api.Selection) -> KeyedIds:
            key = _key_of(call)
            async with self._turns.setdefault(key, asyncio.Lock()) if key else nullcontext():
                ids = await run_once(self._coordinator, key, partial(operation, self._coordinator, call.caller, body))
            if recalls:
                await self._await_recalls(ids)
            return api.Ids(ids)

        handle.__annotations__["body"] = kind
        return handle

    def setting(self, change: Callable[[Coordinator, str, Options], None]) -> Handle:
        async def handle(call: Call, body: api.Settings) -> KeyedIds:
            return await self._set(call, partial(change, self._coordinator, call.part("name"), body.options))

        return handle

    async def _set(self, call: Call, change: Callable[[], None]) -> api.Ids:
        self._coordinator.flush()
        return api.Ids(await self._once(call, change))

    async def _once(self, call: Call, operation: Callable[[], list[int] | None]) -> list[int]:
        coordinator, key = self._coordinator, _key_of(call)
        ids = coordinator.store.reply_to(key) if key else None
        if ids is None:
            ids = operation() or []
            if key:
                with coordinator.changing():
                    coordinator.store.add_reply(key, ids, time.time())
        await coordinator.committed()
        return ids

    async def _await_recalls(self, ids: list[int]) -> None:
        """So that once `hold` or `cancel` has returned, no more of these jobs' tasks start."""
        coordinator = self._coordinator

        def unconfirmed(id: int) -> bool:
            cluster = coordinator.cluster
            return any(
                lease.size > (lease.started_at is not None) and cluster.slot_of(lease).recalled
                for lease in cluster.leases_of.get(id, {}).values()
            )

        with suppress(TimeoutError):
            async with asyncio.timeout(_RECALL_WAIT_SECONDS):
                for id in coordinator.cluster.leases_of.keys() & ids:
                    while unconfirmed(id):
                        with coordinator.watching(id) as change:
                            await change

    async def exec_in(self, call: Call, body: api.Exec) -> KeyedIds:
        operation = partial(submitting.exec_in, self._coordinator, call.part("id"), body)
        return api.Ids(await self._once(call, operation))

    async def create_volume(self, call: Call, body: api.Settings) -> KeyedIds:
        arguments = self._coordinator, call.caller.name, call.part("name"), body.options
        return await self._set(call, partial(administration.create_volume, *arguments))

    async def delete_volume(self, call: Call, body: api.Settings) -> KeyedIds:
        options = administration.allow_only(body.options, "forget", "user")
        user = str(options.get("user") or call.caller.name)
        if user != call.caller.name and not call.caller.is_admin:
            raise Denied("Only admins may delete the volumes of others.")
        find = partial(administration.find_unused_volume, self._coordinator, user, call.part("name"))
        with suppress(NotFound):  # A request that is sent again has its answer on record.
            volume = find()
            if volume.node and (self._agents.link_to(volume.node) or not options.get("forget")):
                answer = await self._agents.ask(volume.node, partial(DeleteVolume, name=volume.name, user=user))
                if answer.error and not options.get("forget"):
                    raise Conflict(answer.error)
        return await self._set(call, lambda: self._coordinator.apply(VolumeChanged(find(), None, deleted=True)))
