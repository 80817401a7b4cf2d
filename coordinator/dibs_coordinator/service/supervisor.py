"""`dibs coordinator`: starts Ray and the scheduler actor. Ray restarts the actor; this restarts Ray."""

import contextlib
import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path

import psutil

from dibs_coordinator.service import private_ray
from dibs_shared.errors import DibsError

log = logging.getLogger(__name__)
_VITAL = ("gcs_server", "raylet")


def run(folder: Path, socket_name: str, seed: int) -> None:
    """Returns after SIGTERM or SIGINT."""
    environment, cwd = dict(os.environ), os.getcwd()
    stop, problems = threading.Event(), list[str]()
    started: list[psutil.Process] = []  # Those that lose their parent would not be found again.
    os.chdir("/")  # Ray's workers import from the working folder.
    try:
        private_ray.start(folder / "ray")
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        from dibs_coordinator.service.actor import Scheduler

        scheduler = Scheduler.remote()  # type: ignore[attr-defined]
        serving = scheduler.serve.remote(folder, socket_name, seed, os.getpid()).future()
        children, started = psutil.Process().children(), psutil.Process().children(recursive=True)
        vital = [child for child in children if child.name() in _VITAL]
        # Its autoscaler, log forwarder and dashboard serve nothing here, but cannot be switched off.
        _kill([child for child in children if child not in vital])
        while len(vital) == len(_VITAL) and all(map(_is_alive, vital)) and not serving.done():
            if stop.wait(0.25):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Ray would report its own end as an error.
                return
        if serving.done() and not serving.exception():
            problems.append(serving.result())
        else:
            log.error("Ray has failed; starting it again. %s", serving.exception() if serving.done() else "")
    finally:
        # All that matters is committed, so there is nothing to shut down gently.
        _kill([*psutil.Process().children(recursive=True), *started])
    if problems:
        raise DibsError(problems[0])
    # A process can connect to only one Ray in its life without leaking the last one's threads.
    os.chdir(cwd)
    os.execve(sys.executable, sys.orig_argv, environment)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    deadline = time.monotonic() + 10
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)
    for process in processes:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(process.pid, os.WNOHANG)
