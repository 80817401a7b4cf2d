"""The node's shepherds: which one serves which slot, on which CPUs, and what happens when one dies."""

import asyncio
import logging
import os
import secrets
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec

from dibs_agent.cells import AffinityCell, GuestCell, V1Cell, V2Cell
from dibs_agent.cells.base import read, send_signal
from dibs_agent.cells.discovery import MakeCell
from dibs_agent.frames import take_frames
from dibs_agent.handle import Handle
from dibs_agent.layout import JOURNAL_VERSION, Birth
from dibs_agent.shepherd.messages import FromShepherd, Retire, Status, ToShepherd
from dibs_agent.shepherd.site import Site
from dibs_agent.shepherd.space import remove_tree, scratch_path
from dibs_agent.template import Template
from dibs_shared import link
from dibs_shared.errors import Conflict

log = logging.getLogger(__name__)
_decode = msgspec.msgpack.Decoder(FromShepherd).decode


class Listener(Protocol):
    def journal_grew(self, handle: Handle) -> None: ...
    def shepherd_gone(self, handle: Handle) -> None: ...
    def send(self, message: link.FromAgent) -> None: ...


class Flock:
    def __init__(self, site: Site, boot: str, cpus: tuple[int, ...], make_cell: MakeCell, listener: Listener) -> None:
        """`site` is what all of the shepherds' have in common."""
        root = self._root = Path(site.root)
        self._site, self._boot, self._cpus = site, boot, cpus
        self._make_cell, self._listener = make_cell, listener
        self._loop = asyncio.get_running_loop()
        self.template = Template(root / "shepherds.log")
        self._inboxes: dict[Handle, bytearray] = {}
        self._burials: set[asyncio.Task[None]] = set()
        self._shared_cpus = cpus
        self.handles: dict[Handle, None] = {}  # Dead ones stay until their last reports are committed.
        self.by_slot: dict[int, Handle] = {}
        self.is_busy = asyncio.Event()
        self.idle: list[Handle] = []  # The last used comes last.

    def adopt(self) -> None:
        for folder in (self._root / "shepherds").iterdir():
            try:
                text = (folder / "birth.json").read_bytes()
                if msgspec.json.decode(text, type=link.Greeting).version > JOURNAL_VERSION:
                    raise Conflict(f"The journal in {folder} was written by a newer dibs. Upgrade dibs.")
                self._add(Handle.adopt(folder, msgspec.json.decode(text, type=Birth)))
            except (FileNotFoundError, msgspec.DecodeError):
                # The agent died while making it, or a power loss took the file.
                self._add(Handle.adopt(folder, Birth(JOURNAL_VERSION, "", AffinityCell(folder.name))))

    def _add(self, handle: Handle) -> Handle:
        self.handles[handle] = None
        if handle.connection:
            self._inboxes[handle] = bytearray()
            self._loop.add_reader(handle.connection, self._receive, handle)
        else:
            self._start_burial(handle)
        return handle

    def _create(self, host: Handle | None = None) -> Handle:
        name = f"dibs-{secrets.token_hex(6)}"
        cell = GuestCell(name, host.cell) if host and isinstance(host.cell, V1Cell | V2Cell) else self._make_cell(name)
        folder, pid = str(self._root / "shepherds" / name), host.pid if host else 0
        site = msgspec.structs.replace(self._site, folder=folder, cell=cell, host=pid)
        site.kills_file = f"{host.folder if host else folder}/guest-kills"
        return self._add(Handle.create(site, self._boot, self.template))

    def set_hardware(self, cpus: tuple[int, ...], devices: dict[str, str]) -> None:
        self._cpus, self._site.devices = cpus, devices
        # Shepherds know the old devices, and cgroup v1 does not give a cpuset back the CPUs that it has lost.
        self.keep_spares(0)
        for handle in self.handles:
            handle.reusable = False
        self._share_cpus(always=True)

    def keep_spares(self, count: int) -> None:
        """A spare lets a job on an idle node start without waiting for a fork and new cgroups."""
        while len(self.idle) > count:
            self._retire(self.idle.pop(0))
        if count and not self.idle and not self.by_slot:
            self.idle.append(self._create())

    def running(self) -> list[link.Stray]:
        """As the shepherds last told it."""
        now, statuses = time.monotonic(), [handle.status for handle in self.by_slot.values() if handle.status]
        return [
            link.Stray(one.slot, lease, one.job, position, one.attempt, one.user, now - one.started_at, one.limits)
            for one in statuses
            if one.running and one.slot and one.limits
            for lease, position in [one.running]
        ]

    def free_the_stopped(self) -> None:
        """During a spawn a user can signal the shepherd, and a stopped one would keep no limit. If it is still
        theirs to stop again, it is killed, and its task with it."""
        for handle in self.by_slot.values() if os.geteuid() == 0 else ():
            if handle.connection and handle.pid and handle.user != "root":
                with suppress(OSError):
                    if b"State:\tT" in (status := read(f"/proc/{handle.pid}/status")):
                        send_signal([handle.pid], signal.SIGCONT if b"Uid:\t0\t" in status else signal.SIGKILL)

    def _retire(self, handle: Handle) -> None:
        handle.reusable = False
        self.tell(handle, Retire())

    def bind(self, message: link.Bind) -> None:
        """Raises OSError if no shepherd can be readied. Then nothing of the message has started."""
        handle = self.by_slot.get(message.slot)
        if handle is None and (host := self.by_slot.get(message.limits.inside)) and host.limits:
            handle, theirs = self._create(host), host.limits
            # Neither is used again, so nothing of the guest's can stay for another task.
            handle.reusable = host.reusable = False
            limits = msgspec.structs.replace(
                message.limits, pinned=theirs.pinned, mem=theirs.mem, gpus=theirs.gpus, bridge=theirs.bridge
            )
            message = msgspec.structs.replace(message, limits=limits)
            handle.confine(limits, limits.pinned or self._shared_cpus)
            handle.slot, self.by_slot[message.slot] = message.slot, handle
        elif handle is None:
            limits = message.limits
            usable = [spare for spare in self.idle if spare.user in (None, message.user)]
            matching = [spare for spare in usable if spare.limits == limits] or usable
            handle = matching[-1] if matching else self._create()
            if matching:
                self.idle.remove(handle)
            try:
                handle.confine(limits, limits.pinned or self._shared_cpus)
            except OSError:
                self._retire(handle)
                raise
            handle.slot, self.by_slot[message.slot] = message.slot, handle
            self._share_cpus()
        handle.last_lease, handle.user = message.leases[-1].id, message.user
        self.tell(handle, message)

    def _share_cpus(self, always: bool = False) -> None:
        """Unpinned tasks get the CPUs that no task has pinned. When there are none, they may use any."""
        (self.is_busy.set if self.by_slot else self.is_busy.clear)()
        busy = [(handle, handle.limits) for handle in self.by_slot.values() if handle.limits]
        pinned = {cpu for _, limits in busy for cpu in limits.pinned}
        shared = tuple(cpu for cpu in self._cpus if cpu not in pinned) or self._cpus
        if shared != self._shared_cpus or always:
            self._shared_cpus = shared
            for handle, limits in busy:
                if not limits.pinned:
                    with suppress(OSError):  # It has just died.
                        handle.confine(limits, shared)

    def tell(self, handle: Handle, message: ToShepherd) -> None:
        if handle.connection:
            was_empty = not handle.outbox
            handle.queue(message)
            if was_empty and not self._write(handle):
                self._loop.add_writer(handle.connection, self._write_rest, handle)

    def _write(self, handle: Handle) -> bool:
        assert handle.connection
        try:
            del handle.outbox[: handle.connection.send(handle.outbox)]
        except BlockingIOError:
            pass
        except ConnectionError:
            handle.outbox.clear()  # The reader will notice.
        return not handle.outbox

    def _write_rest(self, handle: Handle) -> None:
        if handle.connection and self._write(handle):
            self._loop.remove_writer(handle.connection)

    def _receive(self, handle: Handle) -> None:
        assert handle.connection
        try:
            data = handle.connection.recv(1 << 16)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._loop.remove_reader(handle.connection)
            self._loop.remove_writer(handle.connection)
            handle.connection.close()
            handle.connection = None
            del self._inboxes[handle]
            self._start_burial(handle)
            return
        self._inboxes[handle] += data
        for message in map(_decode, take_frames(self._inboxes[handle])):
            if isinstance(message, Status):
                self._on_status(handle, message)
            else:
                self._listener.send(message)

    def _on_status(self, handle: Handle, status: Status) -> None:
        adopted = not handle.pid
        handle.status, handle.pid = status, status.pid
        handle.reusable &= status.reusable
        if adopted and status.slot is not None:
            handle.slot, handle.limits, handle.last_lease = status.slot, status.limits, status.last_lease
            self.by_slot[status.slot] = handle
            self._share_cpus(always=True)
        elif adopted:
            self._retire(handle)
        elif status.slot is None and handle.slot is not None and status.last_lease == handle.last_lease:
            self._vacate(handle)
            handle.slot = None
            if handle.reusable:
                self.idle.append(handle)
            else:
                self._retire(handle)
        self._listener.journal_grew(handle)

    def _vacate(self, handle: Handle) -> None:
        if handle.slot is not None:
            del self.by_slot[handle.slot]
            for slot, guest in self.by_slot.items() if not handle.reusable or not handle.connection else ():
                if guest.limits and guest.limits.inside == handle.slot:
                    self.tell(guest, link.Evict(slot, guest.last_lease, 0, "cancelled"))
            self._share_cpus()

    def _start_burial(self, handle: Handle) -> None:
        if handle in self.idle:
            self.idle.remove(handle)
        burial = asyncio.create_task(self._bury(handle))
        self._burials.add(burial)
        burial.add_done_callback(self._burials.discard)

    async def _bury(self, handle: Handle) -> None:
        """Its slot stays with it until its task is dead, so that nothing else starts there meanwhile."""
        if handle.birth.boot == self._boot:
            pause = 0.005
            while strays := handle.cell.strays():
                send_signal(strays)
                await asyncio.sleep(pause := min(2 * pause, 1))
            await _retry(handle.cell.remove)
        await asyncio.to_thread(remove_tree, scratch_path(str(self._root), handle.cell.name))
        self._vacate(handle)
        handle.buried = True
        self._listener.shepherd_gone(handle)

    def forget(self, dead: list[Handle]) -> None:
        for handle in filter(self.handles.__contains__, dead):
            del self.handles[handle]
            shutil.rmtree(handle.folder)

    async def close(self) -> None:
        """Busy shepherds go on, to be adopted by the next agent."""
        spares = list(self.idle)
        self.keep_spares(0)
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while self._burials or not all(handle.buried for handle in spares):
                    await asyncio.sleep(0.005)
        self.template.close()


async def _retry(remove: Callable[[], None]) -> None:
    """A cgroup stays busy for a moment after its last process has closed its files."""
    for pause in (0.005, 0.05, 0.5, 5):
        with suppress(OSError):
            return remove()
        await asyncio.sleep(pause)
    log.warning("A dead shepherd's cgroup could not be removed")
    return None
