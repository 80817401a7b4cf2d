"""The agent's half of the protocol: obey commands, pass journals on, and reconcile after each connect."""

import asyncio
import itertools
import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from dibs_agent import files, identity
from dibs_agent.cells.base import addressees, send_signal
from dibs_agent.cells.discovery import discover
from dibs_agent.flock import Flock
from dibs_agent.handle import Handle
from dibs_agent.machine.meter import Meter
from dibs_agent.machine.offer import Offer, boot_id
from dibs_agent.pressure import Pressure
from dibs_agent.shepherd import namespaces, replies
from dibs_agent.shepherd.input import CLOSED
from dibs_agent.shepherd.messages import Sync
from dibs_agent.shepherd.site import Site
from dibs_agent.shepherd.space import TRASH, remove_tree
from dibs_shared import VERSION, link
from dibs_shared.errors import BadInput
from dibs_shared.services import AgentSettings

log = logging.getLogger(__name__)

_SYNC_WAIT_SECONDS = 2
_REPORTS_PER_MESSAGE = 10_000
_RETRY_BIND_SECONDS = 1
_BINDS_REMEMBERED = 4096
_ForShepherd = link.Recall | link.Evict | link.Watch | link.Feed | link.Collect


class Agent:
    def __init__(self, root: Path, settings: AgentSettings) -> None:
        self._root, self._bridge = root, settings.bridge
        for folder in ("shepherds", "logs"):
            (root / folder).mkdir(mode=0o700, exist_ok=True)
        for left in (*root.glob(f"scratch/{TRASH}*"), *root.glob(f"volumes/*/{TRASH}*")):
            if left.stat().st_ctime < time.time() - 3600:  # Else a shepherd may be at work on it.
                remove_tree(str(left))
        self.identity, self._boot, make_cell = (
            identity.load(root, settings.name),
            boot_id(),
            discover(settings.tasks_unit),
        )
        self.offer = Offer(root, settings, make_cell("").enforcement, self._make_bridge())
        self._meter, node = Meter(root, self.offer), self.identity.name
        site = Site(str(root), "", node, make_cell(""), self._devices(), settings.bridge)
        self.flock = Flock(site, self._boot, self.offer.hardware.cpus, make_cell, self)
        self.pressure = Pressure(self.offer.memory, self.flock, node)

        self.terms = link.Terms()
        self._deliver: Callable[[link.FromAgent], None] | None = None  # Set while connected.
        self._numbers = itertools.count(1)
        self._on_commit: dict[int, Callable[[], None]] = {}
        self._sync = 0
        self._unsynced: set[Handle] = set()
        self._synced = asyncio.Event()
        self._unsettled: int | None = None  # The coordinator's last lease, until those up to it are accounted for.
        self._strays: set[int] = set()  # Leases that the coordinator wants described.
        self._bound: OrderedDict[int, None] = OrderedDict()  # The first lease of each recent bind.
        self._readers: set[asyncio.Task[None]] = set()
        self._stalled: dict[int, int] = {}  # The last lease of each slot that no shepherd could be readied for.
        self.flock.adopt()

    def _devices(self) -> dict[str, str]:
        return self.offer.gpus.devices if namespaces.can_make() else {}

    def _make_bridge(self) -> int:
        """Returns how many addresses there are for tasks."""
        if not self._bridge:
            return 0
        try:
            namespaces.run_bridge("create", self._bridge)
        except OSError as error:
            raise BadInput(
                f"--bridge: it cannot be made: {error.strerror}. It needs root, and unused addresses."
            ) from None
        return (1 << 32 - int(self._bridge.partition("/")[2])) - 3

    async def close(self) -> None:
        await self.flock.close()
        if self._bridge and not self.flock.by_slot:
            with suppress(OSError):
                namespaces.run_bridge("remove", self._bridge)

    async def hello(self) -> link.Hello:
        """First takes back every task that has not started, so that nothing is in flight."""
        self._sync = time.monotonic_ns()  # A number that no earlier agent has used.
        self._unsynced = {handle for handle in self.flock.handles if not handle.buried}
        self._synced.clear()
        for handle in self._unsynced:
            self.flock.tell(handle, Sync(self._sync))
        if self._unsynced:
            with suppress(TimeoutError):  # One shepherd that hangs must not keep the node out.
                await asyncio.wait_for(self._synced.wait(), _SYNC_WAIT_SECONDS)
        self.tend()
        who, hardware, usage = self.identity, self.offer.hardware, self._meter.usage
        assert usage
        running = [task.lease for task in self.flock.running()]
        return link.Hello(
            link.LINK_VERSION, who.name, who.cluster, who.journal, self._boot, hardware, usage, running, VERSION
        )

    def welcomed(self, welcome: link.Welcome, deliver: Callable[[link.FromAgent], None]) -> None:
        if self.identity.cluster is None:
            self.identity.cluster = welcome.cluster
            self.identity.save(self._root)
        self._deliver, self._unsettled = deliver, welcome.last_lease
        self.terms, self._strays = welcome.terms, set(welcome.strays)
        self._meter.forget()
        self.send(link.Measured(self._meter.usage))  # It may have changed since the hello.
        for handle in list(self.flock.handles):
            handle.journal.rewind()
            self._report(handle)
        self._settle_if_synced()

    def disconnected(self) -> None:
        self._deliver = self._unsettled = None
        self._on_commit.clear()
        self._stalled.clear()

    def send(self, message: link.FromAgent) -> None:
        if self._deliver:
            self._deliver(message)

    def obey(self, message: link.FromCoordinator) -> None:
        if isinstance(message, link.Bind):
            self._bind(message)
        elif isinstance(message, link.Terms):
            self.terms = message
        elif isinstance(message, link.Acknowledged):
            if action := self._on_commit.pop(message.number, None):
                action()
        elif isinstance(message, link.Signal):
            handle = self.flock.by_slot.get(message.slot)
            if handle and handle.status and handle.status.running == (message.lease, message.position):
                send_signal(addressees(handle.pid, message.to), message.number)
            self.send(link.Answer(message.request))
        elif isinstance(message, _ForShepherd) and message.slot is not None:
            if handle := self.flock.by_slot.get(message.slot):
                self.flock.tell(handle, message)
            elif isinstance(message, link.Feed | link.Collect):
                self.send(link.Answer(message.request, error=CLOSED))
        elif isinstance(message, link.Read | link.Collect | link.DeleteVolume):
            reader = asyncio.create_task(self._answer(message))
            self._readers.add(reader)
            reader.add_done_callback(self._readers.discard)

    def _bind(self, message: link.Bind) -> None:
        if message.leases[0].id in self._bound:
            return None
        self._bound[message.leases[0].id] = None
        if len(self._bound) > _BINDS_REMEMBERED:
            self._bound.popitem(last=False)
        if message.slot not in self._stalled:
            try:
                return self.flock.bind(message)
            except OSError as error:
                # It is the node's trouble and not the job's, so the tasks go back in line, after a pause.
                log.error(problem := f"A shepherd could not be readied: {error}."[:1000])
                asyncio.get_running_loop().call_later(_RETRY_BIND_SECONDS, self._give_back, message.slot, problem)
        self._stalled[message.slot] = message.leases[-1].id
        return None

    def _give_back(self, slot: int, problem: str) -> None:
        if slot in self._stalled:
            self.send(link.Settled(self._stalled.pop(slot), slot, problem=problem))

    async def _answer(self, request: link.Read | link.Collect | link.DeleteVolume) -> None:
        deliver, root = self._deliver, str(self._root)
        if isinstance(request, link.Read):
            answer = await files.read_output(root, self.flock.template, request)
        elif isinstance(request, link.Collect):
            answer = await asyncio.to_thread(replies.answer_from_file, root, request)
        else:
            answer = await asyncio.to_thread(files.delete_volume, root, request)
        if deliver is self._deliver:
            self.send(answer)

    def tend(self) -> None:
        """Called every few seconds."""
        self.flock.free_the_stopped()
        news = self._meter.measure(self.flock.handles, self.flock.by_slot)
        if news.hardware:
            self.flock.set_hardware(news.hardware.cpus, self._devices())
        if news.usage or news.tasks or news.hardware:
            self.send(news)
        with suppress(OSError):
            self.flock.keep_spares(max(1, len(self.flock.idle) // 2))

    def journal_grew(self, handle: Handle) -> None:
        self._report(handle)
        if handle.status and handle.status.synced == self._sync:
            self._mark_synced(handle)

    def shepherd_gone(self, handle: Handle) -> None:
        self._report(handle)
        if handle.slot is not None:
            self.send(link.Settled(handle.last_lease, handle.slot, intact=handle.journal.intact))
        if self._unsettled is None:
            self._send_reports([], None, partial(self.flock.forget, [handle]))
        self._mark_synced(handle)

    def _mark_synced(self, handle: Handle) -> None:
        if handle in self._unsynced:
            self._unsynced.remove(handle)
            self._settle_if_synced()

    def _settle_if_synced(self) -> None:
        if self._unsynced:
            return
        self._synced.set()
        if self._unsettled is not None:
            journals = [handle.journal for handle in self.flock.handles]
            running = [journal.running.lease for journal in journals if journal.running]
            strays = [task for task in self.flock.running() if task.lease in self._strays and task.lease in running]
            self.send(link.Settled(self._unsettled, None, running, all(one.intact for one in journals), strays))
            self._unsettled = None
            dead = [handle for handle in self.flock.handles if handle.buried]
            self._send_reports([], None, partial(self.flock.forget, dead))

    def _report(self, handle: Handle) -> None:
        journal, status = handle.journal, handle.status
        if not self._deliver or not (status or handle.buried):
            return
        reports = journal.read(*((status.segment, status.offset) if status and not handle.buried else journal.end()))
        if handle.buried and journal.running:
            reports.append(self._lost(handle, journal.running))
            journal.running = None
        if reports:
            clock = time.monotonic() if handle.birth.boot == self._boot else None
            self._send_reports(reports, clock, partial(journal.forget_before, journal.segment))

    def _send_reports(self, reports: list[link.TaskReport], clock: float | None, then: Callable[[], None]) -> None:
        """`then` runs once these, and all that was sent before them, are committed."""
        if self._deliver:
            for start in range(0, len(reports) or 1, _REPORTS_PER_MESSAGE):
                number = next(self._numbers)
                self._deliver(link.Reports(number, clock, reports[start : start + _REPORTS_PER_MESSAGE]))
            self._on_commit[number] = then

    def _lost(self, handle: Handle, started: link.Started) -> link.Ended:
        node = self.identity.name
        if handle.birth.boot == self._boot:
            seconds, message = (time.monotonic() - started.at, f"Its shepherd on node {node} died, so it was killed.")
        else:
            seconds, message = 0.0, f"Node {node} was restarted while it ran."
        return link.Ended(started.lease, started.position, seconds, None, "node-lost", message)
