"""Tells systemd that a service is ready and alive, if it has asked to be told."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_PULSE_SECONDS = 5


def notify_alive() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock, suppress(OSError):
            sock.sendto(b"READY=1\nWATCHDOG=1", "\0" + address[1:] if address.startswith("@") else address)


def notify_while(is_healthy: Callable[[], object]) -> None:
    def watch() -> None:
        while True:
            if healthy := is_healthy():
                notify_alive()
            time.sleep(_PULSE_SECONDS if healthy else 0.1)

    if os.environ.get("NOTIFY_SOCKET"):
        threading.Thread(target=watch, daemon=True).start()
