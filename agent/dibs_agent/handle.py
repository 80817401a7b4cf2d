"""The agent's handle on one shepherd, alive or dead."""

import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path

import msgspec

from dibs_agent.frames import frame
from dibs_agent.journal import JournalReader
from dibs_agent.layout import JOURNAL_VERSION, Birth
from dibs_agent.shepherd.messages import Status, ToShepherd
from dibs_agent.shepherd.site import Site
from dibs_agent.template import Template
from dibs_shared.link import Limits


class Handle:
    def __init__(self, folder: Path, birth: Birth, connection: socket.socket | None) -> None:
        self.folder, self.birth, self.cell, self.connection = folder, birth, birth.cell, connection
        self.journal = JournalReader(folder)
        self.outbox = bytearray()
        self.pid = 0
        self.status: Status | None = None
        self.slot: int | None = None
        self.last_lease = 0
        self.user: str | None = None  # It serves one in its life: during a spawn they could renice it.
        self.limits: Limits | None = None
        self.cpus: tuple[int, ...] = ()
        # An adopted shepherd may run an older dibs, so it only finishes what it has.
        self.reusable = False
        self.buried = False  # It is dead, and so is its task.

    @classmethod
    def create(cls, site: Site, boot: str, template: Template) -> "Handle":
        folder, birth = Path(site.folder), Birth(JOURNAL_VERSION, boot, site.cell)
        folder.mkdir(mode=0o700)
        try:
            (folder / "birth.json").write_bytes(msgspec.json.encode(birth))
            birth.cell.create()
            with socket.socket(socket.AF_UNIX) as listener:
                _with_address(folder, listener, bind=True)
                listener.listen()
                handle = cls(folder, birth, _connect(folder))
                handle.pid = template.fork(site, listener)
        except OSError:
            with suppress(OSError):
                birth.cell.remove()
            shutil.rmtree(folder)
            raise
        handle.reusable = True
        return handle

    @classmethod
    def adopt(cls, folder: Path, birth: Birth) -> "Handle":
        try:
            return cls(folder, birth, _connect(folder))
        except (ConnectionRefusedError, FileNotFoundError):
            return cls(folder, birth, None)

    def queue(self, message: ToShepherd) -> None:
        self.outbox += frame(message)

    def confine(self, limits: Limits, cpus: tuple[int, ...]) -> None:
        if (limits, cpus) != (self.limits, self.cpus):
            before, self.limits = self.limits, None
            self.cell.limit(self.pid, limits, cpus, before)
            self.limits, self.cpus = limits, cpus


def _connect(folder: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        _with_address(folder, connection, bind=False)
    except OSError:
        connection.close()
        raise
    connection.setblocking(False)
    return connection


def _with_address(folder: Path, sock: socket.socket, bind: bool) -> None:
    handle = os.open(folder, os.O_PATH)
    try:
        (sock.bind if bind else sock.connect)(f"/proc/self/fd/{handle}/socket")  # Short, unlike the folder.
    finally:
        os.close(handle)
