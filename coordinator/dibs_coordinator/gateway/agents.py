"""The coordinator's end of each agent's WebSocket."""

import asyncio
import itertools
import logging
from collections.abc import Callable

from aiohttp import WSMsgType, web
from msgspec import DecodeError, msgpack

from dibs_coordinator.core import events
from dibs_coordinator.core.model import Node
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import link
from dibs_shared.errors import Conflict, DibsError, Unreachable

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 20
_MAX_MESSAGE_BYTES = 32 << 20
_decode = msgpack.Decoder(link.FromAgent).decode


class AgentLink:
    def __init__(self, socket: web.WebSocketResponse) -> None:
        self.name = ""
        self.questions: dict[int, asyncio.Future[link.Answer]] = {}
        self._socket = socket
        self._outbox: asyncio.Queue[link.FromCoordinator] = asyncio.Queue()
        self.writer = asyncio.create_task(self._write())

    def send(self, message: link.FromCoordinator) -> None:
        self._outbox.put_nowait(message)

    def drop(self, reason: str) -> None:
        self.send(link.Refusal(reason, final=False))

    async def _write(self) -> None:
        try:
            while True:
                message = await self._outbox.get()
                await self._socket.send_bytes(msgpack.encode(message))
                if isinstance(message, link.Refusal):
                    break
        except ConnectionError:
            pass
        await self._socket.close()


class Agents:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._numbers = itertools.count(1)

    def link_to(self, node: str) -> AgentLink | None:
        found = self._coordinator.links.get(node)
        return found if isinstance(found, AgentLink) else None

    async def ask(self, node: str, question: Callable[[int], link.Read | link.Feed | link.DeleteVolume]) -> link.Answer:
        agent = self.link_to(node)
        if agent is None:
            raise _silent(node)
        number = next(self._numbers)
        answer = agent.questions[number] = asyncio.Future[link.Answer]()
        try:
            agent.send(question(number))
            return await answer
        finally:
            del agent.questions[number]

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(heartbeat=HEARTBEAT_SECONDS, max_msg_size=_MAX_MESSAGE_BYTES, compress=False)
        await socket.prepare(request)
        agent = AgentLink(socket)
        try:
            async for frame in socket:
                if frame.type is not WSMsgType.BINARY:
                    break
                try:
                    if not agent.name:
                        self._greet(agent, frame.data)
                    elif self.link_to(agent.name) is agent:
                        self._receive(agent, _decode(frame.data))
                except (Conflict, DecodeError) as error:
                    agent.send(link.Refusal(str(error)))
                except DibsError as error:
                    agent.drop(str(error))
        finally:
            agent.writer.cancel()
            self._part(agent)
        return socket

    def _greet(self, agent: AgentLink, data: bytes) -> None:
        coordinator = self._coordinator
        if (version := msgpack.decode(data, type=link.Greeting).version) != link.LINK_VERSION:
            raise Conflict(
                f"This agent speaks version {version} of the link and the coordinator {link.LINK_VERSION}. "
                "Install the same dibs on both."
            )
        hello = msgpack.decode(data, type=link.Hello)
        _check(hello.hardware)
        if hello.cluster not in (None, coordinator.store.cluster_id):
            raise Conflict("This agent's journal belongs to another cluster. Give the agent another --name.")
        if older := self.link_to(hello.name):
            nodes = coordinator.cluster.nodes
            if nodes.hosts[nodes.rows[hello.name]].record.journal != hello.journal:
                raise Conflict(f"Another agent is connected as {hello.name}. Give this one another --name.")
            older.drop("The agent has connected again.")
            del coordinator.links[hello.name]
        # Leases granted before this hello must be behind the mark in the welcome, and not be sent.
        coordinator.flush()
        coordinator.apply(events.NodeConnected(Node(hello.name, hello.journal, hello.boot, hello.hardware)))
        coordinator.apply(events.NodeMeasured(hello.name, link.Measured(hello.usage)))
        agent.name, coordinator.links[hello.name] = hello.name, agent
        coordinator.send_after_commit(
            agent, link.Welcome(coordinator.store.cluster_id, coordinator.cluster.last_id, link.Terms())
        )
        log.info("Node %s connected", agent.name)

    def _receive(self, agent: AgentLink, message: link.FromAgent) -> None:
        coordinator = self._coordinator
        if isinstance(message, link.Reports):
            coordinator.apply(events.NodeReported(agent.name, message))
            coordinator.send_after_commit(agent, link.Acknowledged(message.number))
        elif isinstance(message, link.Settled):
            coordinator.apply(events.NodeSettled(agent.name, message))
        elif isinstance(message, link.Measured):
            if message.hardware:
                _check(message.hardware)
            coordinator.apply(events.NodeMeasured(agent.name, message))
        elif isinstance(message, link.Grew):
            coordinator.wake(message.job)
        elif isinstance(message, link.Answer):
            question = agent.questions.get(message.request)
            if question and not question.done():
                question.set_result(message)

    def _part(self, agent: AgentLink) -> None:
        for question in agent.questions.values():
            if not question.done():
                question.set_exception(_silent(agent.name))
        if self.link_to(agent.name) is agent:
            del self._coordinator.links[agent.name]
            self._coordinator.apply(events.NodeSilent(agent.name))
            log.warning("Node %s has gone silent", agent.name)


def _check(hardware: link.Hardware) -> None:
    in_cores = sorted(cpu for numa in hardware.numa for core in numa.cores for cpu in core)
    if not hardware.cpus or hardware.mem <= 0 or in_cores not in ([], sorted(hardware.cpus)):
        raise Conflict("The agent reports no CPUs, no memory, or cores that are not its CPUs.")


def _silent(node: str) -> Unreachable:
    return Unreachable(f"Node {node} is not answering. Try again once its agent is running.")
