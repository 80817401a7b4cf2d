"""The scheduler actor: one process that owns the core and the store, and hosts the gateway."""

import asyncio
import gc
import logging
import os
import threading
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

import psutil
import ray
import uvloop

from dibs_coordinator.gateway.server import serve
from dibs_shared.errors import DibsError


@ray.remote(max_restarts=-1, max_task_retries=-1, num_cpus=0)
class Scheduler:
    def serve(self, folder: Path, socket_name: str, seed: int, supervisor: int) -> str:
        """Serves until it is killed, whereupon Ray calls it again. Returns only why it cannot start."""
        logging.basicConfig(
            handlers=[RotatingFileHandler(folder / "scheduler.log", maxBytes=10 << 20, backupCount=1)],
            format="%(asctime)s %(levelname)s %(message)s",
            force=True,
        )
        logging.getLogger("dibs_coordinator").setLevel(logging.INFO)
        threading.Thread(target=_exit_with, args=(psutil.Process(supervisor),), daemon=True).start()
        # Ray's modules are a large heap that never dies; full collections need not walk it.
        gc.freeze()
        try:
            with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
                runner.run(serve(folder, socket_name, seed))
        except DibsError as error:
            return str(error)
        raise AssertionError("the gateway stopped")


def _exit_with(supervisor: psutil.Process) -> None:
    """An orphan would hold the store's lock against the next coordinator, and Ray's agents would linger."""
    others = [process for process in supervisor.children(recursive=True) if process.pid != os.getpid()]
    with suppress(psutil.NoSuchProcess):
        while supervisor.is_running() and supervisor.status() != psutil.STATUS_ZOMBIE:
            threading.Event().wait(0.25)
    for process in others:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    os._exit(1)
