"""Gets each request to the cluster exactly once, through any restart."""

import os
import time
from typing import TypeVar

from msgspec import DecodeError, msgpack

from dibs.connection import Connection, Sink
from dibs.finding import Place
from dibs_shared import VERSION, api
from dibs_shared.errors import BY_NAME, Busy, DibsError, TooLarge, Unreachable

# How long a request is retried while the coordinator is away. A restart takes a few seconds.
PATIENCE_SECONDS = 120.0
_BUSY_PAUSE_SECONDS = 0.25
Reply = TypeVar("Reply")


class Transport:
    def __init__(self, place: Place) -> None:
        self.place, self.home = place, place.home
        self._idle: list[Connection] = []
        self._reached = False

    def call(self, method: str, target: str, kind: type[Reply], body: object = None, start: bool = False) -> Reply:
        """With `start`, a personal cluster that is down is started."""
        encoded = b"" if body is None else msgpack.encode(body)
        if len(encoded) > api.MAX_REQUEST_BYTES:
            raise TooLarge(f"The request is over the limit of {api.MAX_REQUEST_BYTES >> 20} MiB. Split it.")
        # The time comes first so that the keys, in the store's index, lie together.
        key, failed_at = f"{time.time_ns():x}{os.urandom(8).hex()}", None
        while True:
            try:
                status, reply = self._exchange(method, target, encoded, key)
                failed_at = failed_at or time.monotonic()
                if status != Busy.http_status or time.monotonic() > failed_at + PATIENCE_SECONDS:
                    break
                time.sleep(_BUSY_PAUSE_SECONDS)
            except OSError as error:
                failed_at = failed_at or time.monotonic()
                self._recover(error, start, time.monotonic() - failed_at)
        if status != 200:
            raise self._refusal(status, reply)
        try:
            return msgpack.decode(reply, type=kind)
        except DecodeError as error:
            theirs = self.call("GET", "/healthz", dict[str, object]).get("version") or "0.1.0"
            advice = f"This client is dibs {VERSION} and the coordinator {theirs}; install the same on both"
            raise DibsError(f"The coordinator's answer cannot be read ({error}). {advice}.") from None

    def download(self, target: str, sink: Sink) -> None:
        """It is not sent again, since the sink has taken a part."""
        self.call("GET", "/healthz", api.Health)
        try:
            status, reply = self._exchange("POST", target, b"", "", sink)
        except (ConnectionError, TimeoutError) as error:
            raise Unreachable(f"The download from {self.place.name} broke off: {error}. Try again.") from None
        if status != 200:
            raise self._refusal(status, reply)

    @staticmethod
    def _refusal(status: int, reply: bytearray) -> DibsError:
        try:
            problem = msgpack.decode(reply, type=api.Problem)
        except DecodeError:
            return DibsError(f"The coordinator answered with status {status}. Its log says why.")
        return BY_NAME.get(problem.error, DibsError)(problem.message)

    def _exchange(
        self, method: str, target: str, body: bytes, key: str, sink: Sink | None = None
    ) -> tuple[int, bytearray]:
        connection = self._connection()
        try:
            answer = connection.exchange(method, target, body, key, api.MAX_WAIT_SECONDS + PATIENCE_SECONDS, sink)
        except BaseException:
            connection.close()
            raise
        if answer[0] not in (401, 413, 429):  # The coordinator hangs up after these.
            self._idle.append(connection)
        return answer

    def _connection(self) -> Connection:
        try:
            while (connection := self._idle.pop()).pid != os.getpid():
                pass  # Inherited through a fork, so the parent may be using it.
        except IndexError:
            connection = self.place.connect()
            self._reached = True
        return connection

    def _recover(self, error: OSError, start: bool, waited: float) -> None:
        patience = PATIENCE_SECONDS if self.home or self._reached else self.place.patience
        if waited >= patience:
            why = f"{error.strerror or error}. {self.place.advice}"
            raise Unreachable(f"No answer from {self.place.name}: {why}. Jobs go on meanwhile.")
        if self.home and not isinstance(error, ConnectionResetError | BrokenPipeError):
            from dibs.personal import lifecycle

            lifecycle.revive(self.home, start, self._reached)
        time.sleep(min(0.2, 0.01 + waited / 10))
