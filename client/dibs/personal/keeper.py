"""The process behind `dibs up`: runs the coordinator and an agent, and starts either again if it dies."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from dibs.personal import locks, login
from dibs.personal.home import Home

GAVE_UP = 78  # The exit status of a service that would only fail again.
_PR_SET_PDEATHSIG = 1
_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT}
_LOG_LIMIT_BYTES = 10 << 20


def _die_with_keeper() -> None:
    """So a cluster is either whole, or gone and started afresh by the next command."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def keep(home: Home) -> int:
    if not locks.take(home.lock("keeper")):
        return 0
    locks.keep_from_cleaning(home.folder)
    with open(home.wanted) as wanted:
        agent_words = wanted.read().split()
    dibs = [sys.executable, "-P", "-m", "dibs"]
    commands = {"coordinator": [*dibs, "coordinator"], "agent": [*login.own_scope(), *dibs, "agent", *agent_words]}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    running: dict[str, subprocess.Popen[bytes]] = {}
    start_at = dict.fromkeys(commands, 0.0)
    try:
        while os.path.exists(home.wanted):
            for name, command in commands.items():
                if name in running and (status := running[name].poll()) is not None:
                    _log(f"The {name} ended with status {status}")
                    del running[name]
                    if status == GAVE_UP:
                        return 1
                # One that is already there was started by hand, or is the last keeper's, still stopping.
                if name not in running and time.monotonic() >= start_at[name] and locks.holder(home.lock(name)) is None:
                    running[name] = subprocess.Popen(command, preexec_fn=_die_with_keeper)
                    start_at[name] = time.monotonic() + 1
            received = signal.sigtimedwait(_SIGNALS, 10 if len(running) == len(commands) else 0.1)
            if received and received.si_signo != signal.SIGCHLD:
                break
        return 0
    finally:
        for process in running.values():
            process.terminate()
        for process in running.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


def _log(text: str) -> None:
    with suppress(OSError):
        if os.fstat(2).st_size > _LOG_LIMIT_BYTES:
            os.ftruncate(2, 0)
        os.write(2, f"{time.strftime('%F %T')} {text}\n".encode())


if __name__ == "__main__":
    sys.exit(keep(Home()))
