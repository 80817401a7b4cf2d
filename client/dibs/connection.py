"""HTTP over the cluster's Unix socket. Importing http.client would take a third of a command's time."""

import os
import socket
import sys

from dibs_shared.errors import Denied


class Connection:
    def __init__(self, path: str, owner: int | None) -> None:
        """With `owner`, nothing is sent unless that user is the one listening."""
        self.pid = os.getpid()
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            folder = os.open(os.path.dirname(path), os.O_PATH)
            try:
                # Short, however long the folder's path is.
                self._socket.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
            finally:
                os.close(folder)
            credentials = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if owner not in (None, int.from_bytes(credentials[4:8], sys.byteorder)):
                raise Denied(f"The cluster at {path} is another user's. Set DIBS_HOME to a folder of your own.")
        except BaseException:
            self.close()
            raise

    def exchange(self, method: str, target: str, body: bytes, key: str, timeout: float) -> tuple[int, bytearray]:
        self._socket.settimeout(timeout)
        head = (
            f"{method} {target} HTTP/1.1\r\nHost: dibs\r\nContent-Type: application/msgpack\r\n"
            f"Idempotency-Key: {key}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        self._socket.sendall(head.encode() + body)
        received = bytearray()
        while (end := received.find(b"\r\n\r\n")) < 0:
            received += self._receive()
        status = int(received[9:12])
        length = int(received[:end].lower().partition(b"\r\ncontent-length:")[2].split()[0])
        del received[: end + 4]
        while len(received) < length:
            received += self._receive()
        return status, received

    def _receive(self) -> bytes:
        if data := self._socket.recv(1 << 16):
            return data
        raise ConnectionResetError("the coordinator hung up")

    def close(self) -> None:
        self._socket.close()

    __del__ = close
