"""The agent's handle on the process that forks shepherds."""

import socket
import subprocess
import sys
from pathlib import Path

from msgspec import msgpack

from dibs_agent.shepherd.site import Site


class Template:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._start()

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dibs_agent.shepherd"],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )

    def fork(self, site: Site | None, listener: socket.socket) -> int:
        """Returns the id of a new shepherd; without a site, of a process that answers one `Read` on the socket."""
        if self._process.poll() is not None:
            self._socket.close()
            self._start()
        socket.send_fds(self._socket, [msgpack.encode(site)], [listener.fileno()])
        if not (reply := self._socket.recv(4)):
            raise ChildProcessError(f"the shepherds' template died; see {self._log}")
        return int.from_bytes(reply)

    def close(self) -> None:
        self._socket.close()
        self._process.wait()
