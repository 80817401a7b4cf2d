"""Starts, finds and stops a user's relay to a cluster.

A relay tells its address and token on an abstract socket. That leaves no file behind, is seen only on its own
machine even where homes are shared, and lets each end check the other's user.
"""

import hashlib
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import DecodeError, json

from dibs import finding
from dibs.connection import peer_uid
from dibs.finding import Place
from dibs.web.relay import HOST, Relay
from dibs_shared.errors import Conflict

IDLE_SECONDS = 12 * 3600
_LOOK_SECONDS = 0.5


class Running(NamedTuple):
    pid: int
    port: int
    token: str

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"


def _prefix(place: Place) -> str:
    """One relay serves one identity at one cluster."""
    identity = hashlib.sha256(os.fsencode(f"{os.geteuid()} {place.name} {place.token}"))
    return f"dibs-web-{identity.hexdigest()[:24]}-"


def running(place: Place) -> Iterator[Running]:
    names = {line.rpartition(b" @")[2] for line in Path("/proc/net/unix").read_bytes().splitlines()}
    for name in sorted(name for name in names if name.startswith(_prefix(place).encode())):
        with socket.socket(socket.AF_UNIX) as connection, suppress(OSError, DecodeError):
            connection.settimeout(5)
            connection.connect(b"\0" + name)
            if peer_uid(connection) == os.geteuid():
                yield json.decode(connection.recv(1000), type=Running)


def start(place: Place, port: int) -> Running:
    """With port 0, any."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(port)],
        env=os.environ | ({"DIBS_HOME": place.home.path} if place.home else {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd="/",
        start_new_session=True,
    )
    assert process.stdout
    with process.stdout:
        said = process.stdout.read()
    process.returncode = 0  # It is meant to outlive this process, so Python need not warn of that.
    try:
        return json.decode(said, type=Running)
    except DecodeError:
        raise Conflict(said.decode(errors="replace").strip().rpartition("\n")[2]) from None


def stop(place: Place) -> int:
    """Returns how many there were, once they have gone."""
    found = list(running(place))
    for relay in found:
        with suppress(ProcessLookupError):
            os.kill(relay.pid, signal.SIGKILL)  # It has nothing to save.
    while any(relay in found for relay in running(place)):
        time.sleep(0.01)
    return len(found)


def _is_wanted(relay: Relay) -> bool:
    home = relay.place.home
    is_down = home is not None and not (os.path.exists(home.wanted) or os.path.exists(home.socket))
    return not is_down and time.monotonic() < relay.used_at + IDLE_SECONDS


def _serve(place: Place, port: int) -> None:
    try:
        relay = Relay(place, port)
    except OSError as error:
        sys.exit(f"Cannot listen on {HOST}:{port}: {error.strerror}. Give another --port.")
    about = json.encode(Running(os.getpid(), relay.server_address[1], relay.token))
    desk = socket.socket(socket.AF_UNIX)
    desk.bind(f"\0{_prefix(place)}{secrets.token_hex(8)}")  # Nobody can take a name that they cannot guess.
    desk.listen()
    os.write(1, about)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    while _is_wanted(relay):
        ready, _, _ = select.select([relay.socket, desk], [], [], _LOOK_SECONDS)
        if relay.socket in ready:
            relay.handle_request()
        if desk in ready:
            with suppress(OSError), desk.accept()[0] as caller:
                if peer_uid(caller) == os.geteuid():
                    caller.sendall(about)


if __name__ == "__main__":
    _serve(finding.find(None, None, None), int(sys.argv[1]))
