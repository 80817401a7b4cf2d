"""The coordinator's half of the link. Whether an agent is connected here or to a gateway makes no difference."""

import asyncio
import itertools
import logging
from collections.abc import Callable

from aiohttp import web
from msgspec import DecodeError, msgpack, structs

from dibs_coordinator.core import events
from dibs_coordinator.core.model import Node
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.gateway.wires import SocketWire, Wire
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import VERSION, link
from dibs_shared.errors import BadInput, Conflict, Denied, DibsError, Unreachable
from dibs_shared.services import check_node_name
from dibs_shared.units import parse_duration

log = logging.getLogger(__name__)

# Past this, nodes measure less often, so that a larger cluster costs the coordinator no more.
USAGE_REPORTS_PER_SECOND = 1000
_decode, _encode = msgpack.Decoder(link.FromAgent).decode, msgpack.Encoder().encode
_decode_greeting, _decode_hello = msgpack.Decoder(link.Greeting).decode, msgpack.Decoder(link.Hello).decode


class Agents:
    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator, kept = coordinator, coordinator.settings.output_kept
        self.terms = link.Terms(keep_logs_seconds=parse_duration(kept) if kept else None)
        self.own_host: Callable[[], str] = lambda: "127.0.0.1"
        self.turned_away: set[str] = set()  # Each is logged once.
        self._numbers = itertools.count(1)

    def link_to(self, node: str) -> "Session | None":
        found = self.coordinator.links.get(node)
        return found if isinstance(found, Session) else None

    def set_terms(self, terms: link.Terms) -> None:
        self.terms = terms
        for session in self.coordinator.links.values():
            self.coordinator.send_after_commit(session, terms)  # Behind any welcome that is due.

    async def ask(self, node: str, question: Callable[[int], link.Question]) -> link.Answer:
        session = self.link_to(node)
        if session is None:
            raise _silent(node)
        number = next(self._numbers)
        answer = session.questions[number] = asyncio.Future[link.Answer]()
        try:
            session.send(question(number))
            return await answer
        finally:
            del session.questions[number]

    async def serve(self, call: Call) -> web.StreamResponse:
        wire = await SocketWire.accept(call.request)
        session = Session(self, wire, call.caller, call.request.remote or "")
        try:
            async for data in wire:
                session.receive(data)
        finally:
            session.end()
        return wire.response


class Session:
    """One connection of one agent."""

    def __init__(self, agents: Agents, wire: Wire, caller: Caller, host: str) -> None:
        self._agents, self._coordinator, self._wire, self._caller = agents, agents.coordinator, wire, caller
        self._host, self._is_over = host.removeprefix("::ffff:"), False
        self.name = ""
        self.questions: dict[int, asyncio.Future[link.Answer]] = {}

    def send(self, message: link.FromCoordinator) -> None:
        if not self._is_over:
            self._wire.send(_encode(message))

    def drop(self, reason: str, final: bool = False) -> None:
        if not self._is_over:
            self.send(link.Refusal(reason, final))
            self._wire.close()
            self.end()

    def end(self) -> None:
        self._is_over = True
        for question in self.questions.values():
            if not question.done():
                question.set_exception(_silent(self.name))
        if self._agents.link_to(self.name) is self:
            del self._coordinator.links[self.name]
            self._coordinator.apply(events.NodeSilent(self.name))
            log.warning("Node %s has gone silent", self.name)

    def receive(self, data: bytes) -> None:
        try:
            if self._is_over:
                pass
            elif self.name:
                self._obey(_decode(data))
            elif (version := _decode_greeting(data).version) == link.LINK_VERSION:
                self._greet(_decode_hello(data))
            else:
                self._turn_away(version)
        except (DecodeError, UnicodeError, RecursionError) as error:
            log.warning("Node %s sent a bad message: %.300s", self.name or self._host, error)
            self.drop(f"A message was not valid: {error!s:.300}.")
        except DibsError as error:
            self.drop(str(error), final=isinstance(error, BadInput | Conflict | Denied))

    def _turn_away(self, version: int) -> None:
        """Not for good: it may be the coordinator that is about to be upgraded."""
        if self._caller.kind == "node":
            self._coordinator.apply(events.NodeTurnedAway(name := self._caller.name))
            if name not in self._agents.turned_away:
                self._agents.turned_away.add(name)
                log.warning("Node %s speaks version %d of the link, and waits for the same dibs as this", name, version)
        self.drop(
            f"This agent speaks version {version} of the link, and the coordinator, dibs {VERSION}, "
            f"version {link.LINK_VERSION}. Install the same dibs on both. Tasks go on meanwhile."
        )

    def _greet(self, hello: link.Hello) -> None:
        coordinator, agents, name = self._coordinator, self._agents, hello.name
        self._check_identity(hello)
        hardware = self._checked(hello.hardware)
        if older := agents.link_to(name):
            record = coordinator.cluster.nodes.hosts[coordinator.cluster.nodes.rows[name]].record
            if record.journal != hello.journal:
                raise Conflict(f"Another agent is connected as {name}. Give this one another --name.")
            if record.boot != hello.boot:  # After a reboot the old link dies of this message, or of its silence.
                older.send(agents.terms)
                raise Unreachable(
                    f"Node {name} is still connected. If this is a clone of it, delete the agent's folder, then join."
                )
            older.drop("The agent has connected again.")
        # Leases granted before this hello must be behind the mark in the welcome, and not be sent.
        if any(slot.node == name for slot, _ in coordinator.cluster.effects.binds.values()):
            coordinator.flush()
        cluster = coordinator.cluster
        strays = [id for id in hello.running if id not in cluster.leases]
        coordinator.apply(
            events.NodeConnected(Node(name, hello.journal, hello.boot, hardware), bool(strays), hello.release)
        )
        coordinator.apply(events.NodeMeasured(name, link.Measured(hello.usage)))
        interval = max(link.USAGE_SECONDS, len(cluster.nodes.hosts) // USAGE_REPORTS_PER_SECOND)
        if interval != agents.terms.usage_seconds:
            agents.set_terms(structs.replace(agents.terms, usage_seconds=interval))
        self.name, coordinator.links[name] = name, self
        welcome = link.Welcome(coordinator.store.cluster_id, cluster.last_id, agents.terms, strays)
        coordinator.send_after_commit(self, welcome)
        log.info("Node %s connected%s", name, f" from {self._host}" * bool(self._host))

    def _check_identity(self, hello: link.Hello) -> None:
        store, caller = self._coordinator.store, self._caller
        check_node_name(hello.name)
        credential = store.one("SELECT id FROM tokens WHERE kind = 'node' AND name = ?", hello.name)
        if credential != caller.token:
            raise Denied(f"This agent's credential is not that of node {hello.name}. Give it another --name.")
        if hello.cluster not in (None, store.cluster_id):
            raise Conflict("This agent's journal belongs to another cluster. Give the agent another --name.")

    def _checked(self, hardware: link.Hardware) -> link.Hardware:
        cpus, cores = sorted(hardware.cpus), [core for numa in hardware.numa for core in numa.cores]
        is_whole = not hardware.numa or (all(cores) and sorted(cpu for core in cores for cpu in core) == cpus)
        names = cpus, [gpu.uuid for gpu in hardware.gpus], [numa.id for numa in hardware.numa]
        if not (cpus and hardware.mem and is_whole) or any(len(set(ids)) < len(ids) for ids in names):
            raise Conflict("The agent reports no CPUs, no memory, a part twice, or cores that are not its CPUs.")
        is_here = self._host in ("", "::1") or self._host.startswith("127.")
        address = hardware.address or (self._agents.own_host() if is_here else self._host)
        return structs.replace(hardware, address=address)

    def _obey(self, message: link.FromAgent) -> None:
        coordinator = self._coordinator
        if isinstance(message, link.Reports):
            coordinator.apply(events.NodeReported(self.name, message))
            coordinator.send_after_commit(self, link.Acknowledged(message.number))
        elif isinstance(message, link.Measured):
            message.hardware = message.hardware and self._checked(message.hardware)
            coordinator.apply(events.NodeMeasured(self.name, message))
        elif isinstance(message, link.Settled):
            coordinator.apply(events.NodeSettled(self.name, message))
        elif isinstance(message, link.Grew):
            coordinator.wake(message.job)
        elif isinstance(message, link.Answer):
            question = self.questions.get(message.request)
            if question and not question.done():
                question.set_result(message)


def _silent(node: str) -> Unreachable:
    return Unreachable(f"Node {node} is not answering. Try again once its agent is running.")
