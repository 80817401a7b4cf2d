"""Finds the cluster, and gets each request to it exactly once, through any restart."""

import os
import time
from typing import TypeVar

from msgspec import DecodeError, msgpack

from dibs.connection import Connection
from dibs.personal.home import Home
from dibs_shared import api
from dibs_shared.errors import BY_NAME, BadInput, DibsError, Unreachable
from dibs_shared.text import to_wire

# How long a request is retried while the coordinator is away. A restart takes a few seconds.
PATIENCE_SECONDS = 120.0
Reply = TypeVar("Reply")


class Transport:
    def __init__(self, url: str | None, home: str | os.PathLike[str] | None) -> None:
        # So that dibs inside a job finds the same cluster as the client that submitted it.
        self.variables = {"DIBS_URL": url} if url else {}
        if url is None and home is None:
            url = os.environ.get("DIBS_URL")
        if url and not url.startswith("unix:/"):
            raise BadInput(f"DIBS_URL: {url!r} is not a cluster's address. Write it like unix:/path/to/api.sock.")
        self.home = None if url else Home(home)
        self._path = self.home.socket if self.home else str(url).removeprefix("unix:")
        if self.home and (home or "DIBS_HOME" in os.environ):
            self.variables = {"DIBS_HOME": to_wire(self.home.path)}
            if "DIBS_URL" in os.environ:
                self.variables["DIBS_URL"] = ""
        self._idle: list[Connection] = []
        self._reached = False

    def call(self, method: str, target: str, kind: type[Reply], body: object = None, start: bool = False) -> Reply:
        """With `start`, a personal cluster that is down is started."""
        encoded = b"" if body is None else msgpack.encode(body)
        if len(encoded) > api.MAX_REQUEST_BYTES:
            raise BadInput(f"The request is over the limit of {api.MAX_REQUEST_BYTES >> 20} MiB. Split it.")
        # The time comes first so that the keys, in the store's index, lie together.
        key, failed_at = f"{time.time_ns():x}{os.urandom(8).hex()}", None
        while True:
            try:
                status, reply = self._exchange(method, target, encoded, key)
                break
            except OSError as error:
                failed_at = failed_at or time.monotonic()
                self._recover(error, start, time.monotonic() - failed_at)
        if status == 200:
            return msgpack.decode(reply, type=kind)
        try:
            problem = msgpack.decode(reply, type=api.Problem)
        except DecodeError:
            raise DibsError(f"The coordinator answered with status {status}. Its scheduler.log says why.") from None
        raise BY_NAME.get(problem.error, DibsError)(problem.message)

    def _exchange(self, method: str, target: str, body: bytes, key: str) -> tuple[int, bytearray]:
        connection = self._connection()
        try:
            answer = connection.exchange(method, target, body, key, api.MAX_WAIT_SECONDS + PATIENCE_SECONDS)
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        return answer

    def _connection(self) -> Connection:
        try:
            while (connection := self._idle.pop()).pid != os.getpid():
                pass  # Inherited through a fork, so the parent may be using it.
        except IndexError:
            connection = Connection(self._path, os.geteuid() if self.home else None)
            self._reached = True
        return connection

    def _recover(self, error: OSError, start: bool, waited: float) -> None:
        if waited > PATIENCE_SECONDS or not (self.home or self._reached):
            log = f"{self.home.log} may say why" if self.home else "Check DIBS_URL, and that the cluster is up"
            raise Unreachable(f"No answer from {self._path}: {error.strerror or error}. {log}. Jobs go on meanwhile.")
        if self.home and not isinstance(error, ConnectionResetError | BrokenPipeError):
            from dibs.personal import lifecycle

            lifecycle.revive(self.home, start, self._reached)
        time.sleep(min(0.2, 0.01 + waited / 10))
