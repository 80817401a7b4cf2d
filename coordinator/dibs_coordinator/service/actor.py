"""The actors: one scheduler, which owns the core and the store, and on an existing Ray some gateways."""

import asyncio
import gc
import itertools
import logging
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from logging.handlers import RotatingFileHandler, SysLogHandler
from pathlib import Path
from typing import Any

import psutil
import ray
import uvloop
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dibs_coordinator.gateway.server import serve
from dibs_coordinator.service.processes import is_alive, kill
from dibs_shared import VERSION
from dibs_shared.errors import DibsError
from dibs_shared.link import Door
from dibs_shared.services import CoordinatorSettings

log = logging.getLogger(__name__)
_LOOK_SECONDS = 2


def pinned_to(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


@ray.remote(max_restarts=-1, max_task_retries=-1, num_cpus=0)
class Scheduler:
    def serve(self, socket: Path, settings: CoordinatorSettings, supervisor: int, uid: int, journal: bool) -> str:
        """Serves until it is killed, whereupon Ray calls it again. Returns only why it cannot start."""
        if os.geteuid() != uid:
            return f"That Ray runs as uid {os.geteuid()} on this machine. Run the coordinator as the same user."
        os.umask(0o077)
        _start_log(socket.with_name("scheduler.log"), journal)
        threading.Thread(target=_exit_with, args=(psutil.Process(supervisor),), daemon=True).start()
        _collect_seldom()
        try:
            with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
                gateways = partial(_start_gateways, settings.gateways) if settings.ray_address else None
                runner.run(serve(socket, settings, _run_task, gateways))
        except DibsError as error:
            return str(error)
        raise AssertionError("the gateway stopped")


@ray.remote(num_cpus=0)
class Gateway:
    def serve(self, scheduler: Door, secret: str, host: str, version: str) -> str:
        """Returns why it has stopped."""
        from dibs_coordinator.gateway import relay

        if version != VERSION:
            return f"it has dibs {VERSION}, and the coordinator {version}"
        _collect_seldom()
        uvloop.new_event_loop().run_until_complete(relay.serve(scheduler, secret, host))
        return "it lost the scheduler"


@ray.remote(num_cpus=0, max_retries=0)
def _call(function: Callable[[Any], Any], argument: Any) -> Any:
    return function(argument)


async def _run_task(function: Callable[[Any], Any], argument: Any) -> Any:
    """On this machine, which is sure to have the same dibs."""
    task = _call.options(scheduling_strategy=pinned_to(ray.get_runtime_context().get_node_id()))
    result = task.remote(function, argument)
    try:
        return await result
    except asyncio.CancelledError:
        ray.cancel(result, force=True)
        raise


def _collect_seldom() -> None:
    """Ray's modules never die, and nodes and jobs seldom do. With thousands, a full collection takes a second."""
    gc.freeze()
    gc.set_threshold(50_000, 5, 10)


def _start_log(path: Path, journal: bool) -> None:
    """Ray has taken standard error, so that is no way into systemd's journal."""
    handler = SysLogHandler("/dev/log") if journal else RotatingFileHandler(path, maxBytes=10 << 20, backupCount=1)
    form = "dibs: %(message)s" if journal else "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(handlers=[handler], format=form, force=True)
    logging.getLogger("dibs_coordinator").setLevel(logging.INFO)


def _start_gateways(most: int, door: Door, secret: str) -> None:
    threading.Thread(target=_keep_gateways, args=(most, door, secret), daemon=True).start()


def _keep_gateways(most: int, door: Door, secret: str) -> None:
    """One on each of Ray's other machines. They are this actor's, so they end with it."""
    here, running, ends = ray.get_runtime_context().get_node_id(), dict[str, tuple[Any, Any]](), dict[str, int]()
    for look in itertools.count():
        for id, (actor, serving) in list(running.items()):
            if serving.done():
                log.warning("A gateway has ended: %s", serving.exception() or serving.result())
                ray.kill(actor)
                del running[id]
                ends[id] = ends.get(id, 0) + 1
        others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in (here, *running)]  # type: ignore[no-untyped-call, unused-ignore]
        # A machine where it keeps ending is tried less and less often.
        due = [node for node in others if look % min(32, 1 << ends.get(node["NodeID"], 0)) == 0]
        for node in sorted(due, key=lambda node: ends.get(node["NodeID"], 0))[: most - len(running)]:
            actor = Gateway.options(scheduling_strategy=pinned_to(node["NodeID"])).remote()  # type: ignore[attr-defined]
            serving = actor.serve.remote(door, secret, node["NodeManagerAddress"], VERSION).future()
            running[node["NodeID"]] = actor, serving
        time.sleep(_LOOK_SECONDS)


def _exit_with(supervisor: psutil.Process) -> None:
    """An orphan would hold the store's lock against the next coordinator, and Ray's agents would linger."""
    others = [process for process in supervisor.children(recursive=True) if process.pid != os.getpid()]
    while is_alive(supervisor):
        time.sleep(0.25)
    kill(others)
    os._exit(1)
