"""Starting and stopping a personal cluster."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from dibs import context
from dibs.connection import Connection
from dibs.personal import locks, login
from dibs.personal.home import Home
from dibs_shared.api import Health
from dibs_shared.errors import Conflict, Unreachable

START_SECONDS = 180


def health(home: Home) -> Health | None:
    try:
        status, body = Connection.local(home.socket, os.geteuid()).exchange("GET", "/healthz", b"", "", 5)
    except OSError:
        return None
    return msgpack.decode(body, type=Health) if status == 200 else None


def is_kept(home: Home) -> bool:
    return locks.holder(home.lock("keeper")) is not None


def revive(home: Home, start: bool, reached: bool) -> None:
    """For a cluster that does not answer: returns if it is worth asking again."""
    home.check_owner()
    wanted = os.path.exists(home.wanted)
    if is_kept(home) or (not wanted and locks.holder(home.lock("coordinator")) is not None):
        return
    if os.environ.get("DIBS_STOP_FILE", "").startswith(f"{home.folder}/"):
        return  # Started from one of its own tasks, a cluster would be confined with that task and die with it.
    if not (wanted or start):
        if reached and os.path.exists(home.socket):
            return  # A coordinator that was started by hand has died, and may be started again.
        _refuse_if_served_to_all(home)
        raise Unreachable(f"No cluster is up in {home.path}. `dibs up` starts one, as do `run` and `submit`.")
    up(home, f"dibs: {'bringing back your' if wanted else 'starting a'} personal cluster in {home.path}")


def _refuse_if_served_to_all(home: Home) -> None:
    """A personal cluster on that store would shut out its other users, and give up on its nodes."""
    if os.path.exists(home.served_to_all) and not locks.holder(home.lock("coordinator")):
        raise Unreachable(
            f"The shared cluster in {home.path} is down. Start `dibs coordinator` as before. "
            f"To make it a personal one, delete {home.served_to_all}."
        )


def up(home: Home, announcement: str = "", agent_words: list[str] | None = None) -> None:
    """Returns when jobs can run. A cluster that is brought back keeps the agent's options that it had."""
    _refuse_if_served_to_all(home)
    home.create()
    keeper = None
    try:
        with locks.held(home.lock("start")):
            if not is_kept(home):
                claim(home)
                if announcement:
                    print(announcement, file=sys.stderr, flush=True)
                if agent_words is not None or not os.path.exists(home.wanted):
                    # A scope of systemd starts with every CPU, so a narrower affinity is passed on by name.
                    cpus = os.sched_getaffinity(0)
                    narrower = ["--cpus", ",".join(map(str, cpus))] * (len(cpus) != os.cpu_count())
                    Path(home.wanted).write_text(" ".join([*narrower, *(agent_words or ())]))
                keeper = _start_keeper(home)
            deadline = time.monotonic() + START_SECONDS
            while not ((now := health(home)) and now.nodes_up):
                if time.monotonic() > deadline or (keeper.poll() is not None if keeper else not is_kept(home)):
                    if agent_words and not is_kept(home):  # They may be the cause.
                        Path(home.wanted).unlink(missing_ok=True)
                    error = Path(home.last_error)
                    why = error.read_text() if error.exists() else ""
                    raise Unreachable(why or f"The cluster did not start. {home.log} says why.")
                time.sleep(0.02)
            if home.is_shared:
                locks.keep_records_from_cleaning(home.folder)
    except OSError as error:
        raise Unreachable(f"Cannot start a cluster in {home.folder}: {error.strerror}. Check that disk.") from None
    if keeper:
        keeper.returncode = 0  # It is meant to outlive this process, so Python need not warn of that.


def _start_keeper(home: Home) -> subprocess.Popen[bytes]:
    # In a login's scope the keeper also keeps the user's systemd alive, and with it the agent's scope.
    scope = login.own_scope() if login.manager_outlives_logins() or login.is_under_user_manager() else []
    Path(home.last_error).unlink(missing_ok=True)
    Path(home.notice).write_text(login.logout_warning(scoped=bool(scope)))
    inherited = {name: os.environ[name] for name in context.environment().keys() & os.environ.keys()}
    with open(home.log, "ab") as log:
        return subprocess.Popen(
            [*scope, sys.executable, "-P", "-m", "dibs.personal.keeper"],
            env=inherited | {"DIBS_HOME": home.path, "DIBS_URL": ""},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            umask=0o077,
            start_new_session=True,
        )


def claim(home: Home) -> None:
    """A store belongs to one host. Either the name or the machine id may change, but not both."""
    machine_id = Path("/etc/machine-id")
    name, machine = socket.gethostname(), machine_id.read_text().strip() if machine_id.exists() else ""
    record = Path(home.folder, "host")
    last_name, _, last_machine = record.read_text().partition(" ") if record.exists() else ("", "", "")
    if last_name and last_name != name and not (machine and machine == last_machine):
        raise Conflict(
            f"The cluster in {home.folder} belongs to the host {last_name}. Use it there, or set DIBS_HOME "
            f"to another folder. If it has moved here for good, delete {record}."
        )
    if home.is_shared:
        pointer = Path(home.path, f"{name}.txt")
        if pointer.exists() and not last_name:
            raise Conflict(f"This host's cluster was in {home.folder}, which is gone. Delete {pointer} to start anew.")
        record.write_text(f"{name} {machine}")
        pointer.write_text(f"The cluster of the host {name} is on its local disk, in {home.folder}\n")
    elif (last_name, last_machine) != (name, machine):
        record.write_text(f"{name} {machine}")


def stop(home: Home, for_good: bool = True) -> None:
    """Tasks go on. Unless it is for good, the next command brings the cluster back."""
    if for_good:
        Path(home.wanted).unlink(missing_ok=True)
    for lock in map(home.lock, ("keeper", "agent", "coordinator")):
        if pid := locks.holder(lock):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
            deadline = time.monotonic() + 60
            while locks.holder(lock) == pid:
                if time.monotonic() > deadline:
                    raise Conflict(f"Process {pid} of the cluster does not stop. {home.log} may say why.")
                time.sleep(0.01)
    Path(home.socket).unlink(missing_ok=True)
