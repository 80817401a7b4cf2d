"""A gateway on another machine. It does the TLS and the heartbeats, and passes on what agents say."""

import asyncio
import itertools

import aiohttp
from aiohttp import web
from msgspec import msgpack

from dibs_coordinator.gateway import tls, trunk
from dibs_coordinator.gateway.connections import Connection, Listeners, bind_port
from dibs_coordinator.gateway.http import answer_errors, bearer
from dibs_coordinator.gateway.wires import HEARTBEAT_SECONDS, SocketWire
from dibs_shared.errors import Unidentified
from dibs_shared.link import Door
from dibs_shared.services import join_address, split_address

_GATHER_SECONDS = 0.002


async def serve(scheduler: Door, secret: str, host: str) -> None:
    """Returns when the trunk is lost. Its key is its own, so the coordinator's never leaves the head node."""
    try:
        listener = bind_port(host, split_address(scheduler.address)[1] or 0)  # The one that firewalls let through.
    except OSError:
        listener = bind_port(host, 0)
    certificate = tls.new_certificate()
    async with (
        aiohttp.ClientSession() as http,
        http.ws_connect(
            f"https://{scheduler.address}/v1/trunk",
            ssl=aiohttp.Fingerprint(scheduler.fingerprint),
            headers={"Authorization": f"Bearer {secret}"},
            heartbeat=1.5 * HEARTBEAT_SECONDS,
            max_msg_size=0,
        ) as socket,
    ):
        wire, app = SocketWire(socket), web.Application(middlewares=[answer_errors()])
        relay = _Relay(trunk.Trunk(wire, _GATHER_SECONDS))
        app.add_routes([web.get("/v1/link", relay.serve)])
        await Listeners(app).add(listener, tls.server_context(certificate))
        wire.send(msgpack.encode(Door(join_address(host, listener.getsockname()[1]), tls.fingerprint(certificate))))
        async for data in wire:
            for item in trunk.decode_batch(data):
                relay.pass_on(item)


class _Relay:
    def __init__(self, line: trunk.Trunk) -> None:
        self._line, self._numbers = line, itertools.count(1)
        self._verdicts: dict[int, asyncio.Future[bool]] = {}
        self._wires: dict[int, SocketWire] = {}

    def pass_on(self, item: trunk.Item) -> None:
        if verdict := self._verdicts.pop(item.agent, None):
            verdict.set_result(isinstance(item, trunk.Admitted))
        elif wire := self._wires.get(item.agent):
            wire.send(item.data if isinstance(item, trunk.Said) else None)

    async def serve(self, request: web.Request) -> web.StreamResponse:
        agent, token = next(self._numbers), bearer(request).encode(errors="replace").decode()
        verdict = self._verdicts[agent] = asyncio.Future[bool]()
        self._line.send(trunk.Opened(agent, token, request.remote or ""))
        if not await asyncio.shield(verdict):
            raise Unidentified("That is not the credential of a node of this cluster.")
        try:
            assert isinstance(request.protocol, Connection)
            request.protocol.trust()
            wire = self._wires[agent] = await SocketWire.accept(request)
            async for data in wire:
                self._line.send(trunk.Said(agent, data))
        finally:
            self._wires.pop(agent, None)
            self._line.send(trunk.Closed(agent))
        return wire.response
