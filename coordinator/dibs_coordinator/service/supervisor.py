"""`dibs coordinator`: starts or joins Ray, then the scheduler actor. Ray restarts that; this restarts Ray."""

import logging
import os
import signal
import sys
import time
from pathlib import Path

import psutil

from dibs_coordinator.service import private_ray
from dibs_coordinator.service.processes import is_alive, kill
from dibs_shared.errors import DibsError
from dibs_shared.services import CoordinatorSettings

log = logging.getLogger(__name__)
_VITAL = ("gcs_server", "raylet")


class StopSignals:
    """It takes no lock, as an Event would: a handler may run while its own thread holds that."""

    def __init__(self) -> None:
        self._has_come = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_has_come", True))

    def wait(self, seconds: float) -> bool:
        time.sleep(seconds)
        return self._has_come


def run(socket: Path, settings: CoordinatorSettings) -> None:
    """Returns after SIGTERM or SIGINT."""
    environment, cwd = dict(os.environ), os.getcwd()
    problems = list[str]()
    started: list[psutil.Process] = []  # Those that lose their parent would not be found again.
    os.chdir("/")  # Ray's workers import from the working folder.
    try:
        if settings.ray_address:
            private_ray.join(settings.ray_address, is_shared=bool(settings.socket or settings.listen))
        else:
            private_ray.start(socket.with_name("ray"))
        stop = StopSignals()
        import ray

        from dibs_coordinator.service.actor import Scheduler, pinned_to

        here = pinned_to(ray.get_runtime_context().get_node_id())  # Where the store is.
        scheduler = Scheduler.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
        serving = scheduler.serve.remote(socket, settings, os.getpid(), os.geteuid(), _has_journal()).future()
        children, started = psutil.Process().children(), psutil.Process().children(recursive=True)
        vital = [child for child in children if child.name() in _VITAL]
        # Its autoscaler, log forwarder and dashboard serve nothing here, but cannot be switched off.
        kill([child for child in children if child not in vital])
        is_whole = bool(settings.ray_address) or len(vital) == len(_VITAL)
        while is_whole and all(map(is_alive, vital)) and not serving.done():
            if stop.wait(0.25):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Ray would report its own end as an error.
                return
        if serving.done() and not serving.exception():
            problems.append(serving.result())
        else:
            log.error("Ray has failed; starting it again. %s", serving.exception() if serving.done() else "")
    finally:
        # All that matters is committed, so there is nothing to shut down gently.
        kill([*psutil.Process().children(recursive=True), *started])
    if problems:
        raise DibsError(problems[0])
    # A process can connect to only one Ray in its life without leaking the last one's threads.
    os.chdir(cwd)
    os.execve(sys.executable, sys.orig_argv, environment)


def _has_journal() -> bool:
    """Whether systemd has joined standard error to its journal."""
    stderr = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}" and os.path.exists("/dev/log")
