"""HTTP over a Unix socket or TLS. Importing http.client would take a third of a command's time."""

import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from dibs_shared import VERSION
from dibs_shared.api import API_VERSION, VERSION_HEADER
from dibs_shared.errors import Denied

_HEADERS = f"Host: dibs\r\nUser-Agent: dibs/{VERSION}\r\n{VERSION_HEADER}: {API_VERSION}\r\n"
_CONNECT_SECONDS = 20
Sink = Callable[[bytes | bytearray], object]


def peer_uid(sock: socket.socket) -> int:
    return int.from_bytes(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[4:8], sys.byteorder)


class Connection:
    def __init__(self, sock: socket.socket) -> None:
        self.pid, self.socket, self._headers = os.getpid(), sock, _HEADERS

    @classmethod
    def local(cls, path: str, owner: int | None) -> Self:
        """With `owner`, nothing is sent unless that user is the one listening."""
        connection, folder = cls(sock := socket.socket(socket.AF_UNIX)), os.open(os.path.dirname(path), os.O_PATH)
        try:
            sock.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}")  # Short, however long the path is.
        finally:
            os.close(folder)
        if owner not in (None, peer_uid(sock)):
            raise Denied(f"The cluster at {path} is another user's. Set DIBS_HOME to a folder of your own.")
        return connection

    @classmethod
    def remote(cls, host: str, port: int, fingerprint: bytes, token: str) -> Self:
        """Nothing is sent unless the certificate is the one that the token names."""
        import hashlib
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with socket.create_connection((host, port), _CONNECT_SECONDS) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = cls(sock := context.wrap_socket(plain))
        if hashlib.sha256(sock.getpeercert(binary_form=True) or b"").digest() != fingerprint:
            raise Denied(
                f"What answers at {host}:{port} is not the coordinator that made your token. Nothing was sent."
            )
        connection._headers += f"Authorization: Bearer {token}\r\n"
        return connection

    def exchange(
        self, method: str, target: str, body: bytes, key: str, timeout: float, sink: Sink | None = None
    ) -> tuple[int, bytearray]:
        """With `sink`, the body of a good reply goes there, piece by piece."""
        self.socket.settimeout(timeout)
        head = (
            f"{method} {target} HTTP/1.1\r\n{self._headers}Content-Type: application/msgpack\r\n"
            f"Idempotency-Key: {key}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        with suppress(BrokenPipeError):  # It may have refused the request at its head, and said why.
            self.socket.sendall(head.encode() + body)
        received = bytearray()
        while (end := received.find(b"\r\n\r\n")) < 0:
            received += self._receive()
        status = int(received[9:12])
        if status == 408:
            raise ConnectionResetError("the coordinator was too busy to hear the request in time")
        length = int(received[:end].lower().partition(b"\r\ncontent-length:")[2].split()[0])
        del received[: end + 4]
        while True:
            if sink and status == 200:
                length -= len(received)
                sink(received)
                received.clear()
            if len(received) >= length:
                return status, received
            received += self._receive()

    def _receive(self) -> bytes:
        if data := self.socket.recv(1 << 16):
            return data
        raise ConnectionResetError("the coordinator hung up")

    def close(self) -> None:
        self.socket.close()

    __del__ = close
