"""The scheduler's end of each gateway's trunk. A gateway holds no state, so losing one only makes agents move."""

import logging
import secrets
from contextlib import suppress

from aiohttp import web
from msgspec import msgpack, structs

from dibs_coordinator.gateway import trunk
from dibs_coordinator.gateway.agents import Agents, Session
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.gateway.wires import SocketWire
from dibs_coordinator.service import tokens
from dibs_shared.errors import DibsError, Unidentified
from dibs_shared.link import Door

log = logging.getLogger(__name__)


class Gateways:
    def __init__(self, agents: Agents) -> None:
        self._agents, self.secret = agents, secrets.token_hex(32)

    def is_secret(self, text: str) -> bool:
        return text.isascii() and secrets.compare_digest(text, self.secret)

    def _offer(self, doors: list[Door]) -> None:
        self._agents.set_terms(structs.replace(self._agents.terms, gateways=doors))

    async def serve(self, call: Call) -> web.StreamResponse:
        wire = await SocketWire.accept(call.request, limit=0)
        line, door, sessions = trunk.Trunk(wire), None, dict[int, Session]()
        try:
            async for data in wire:
                if door is None:
                    door = msgpack.decode(data, type=Door)
                    self._offer([*self._agents.terms.gateways, door])
                    log.info("A gateway serves at %s", door.address)
                    continue
                for item in trunk.decode_batch(data):
                    if isinstance(item, trunk.Opened):
                        self._admit(line, item, sessions)
                    elif isinstance(item, trunk.Said) and item.agent in sessions:
                        sessions[item.agent].receive(item.data)
                    elif item.agent in sessions:
                        sessions.pop(item.agent).end()
        finally:
            for session in sessions.values():
                with suppress(DibsError):
                    session.end()
            if door:
                log.warning("The gateway at %s is lost; its agents will move", door.address)
                self._offer([other for other in self._agents.terms.gateways if other != door])
        return wire.response

    def _admit(self, line: trunk.Trunk, opened: trunk.Opened, sessions: dict[int, Session]) -> None:
        with suppress(Unidentified):
            if (caller := tokens.identify(self._agents.coordinator, opened.token)).kind == "node":
                sessions[opened.agent] = Session(self._agents, trunk.Strand(line, opened.agent), caller, opened.host)
        line.send(trunk.Admitted(opened.agent) if opened.agent in sessions else trunk.Closed(opened.agent))
