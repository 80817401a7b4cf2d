"""Puts the gateway together, and serves it on the cluster's sockets."""

import asyncio
import os
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path

from aiohttp import web

from dibs_coordinator.gateway import openapi
from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.gateway.connections import Listeners
from dibs_coordinator.gateway.entrance import Entrance
from dibs_coordinator.gateway.gateways import Gateways
from dibs_coordinator.gateway.guard import Guard
from dibs_coordinator.gateway.http import answer_errors
from dibs_coordinator.gateway.routes import routes
from dibs_coordinator.gateway.status.board import Board
from dibs_coordinator.gateway.workers import Workers
from dibs_coordinator.service import accounting, retention
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.dispatcher import Dispatcher, RunTask
from dibs_coordinator.service.store import STORE_NAME, Store
from dibs_shared.errors import Conflict
from dibs_shared.link import Door
from dibs_shared.services import CoordinatorSettings, split_address


async def serve(
    own_socket: Path,
    settings: CoordinatorSettings,
    run_task: RunTask = asyncio.to_thread,
    start_gateways: Callable[[Door, str], None] | None = None,
) -> None:
    """The store is beside the socket."""
    coordinator = Coordinator(Store(own_socket.with_name(STORE_NAME)), settings)
    app = web.Application(middlewares=[answer_errors(partial(coordinator.store.failure, "read"))])
    agents, listeners = Agents(coordinator), Listeners(app)
    entrance, gateways = Entrance(coordinator, listeners), Gateways(agents)
    agents.own_host = lambda: split_address(entrance.door.address)[0] if entrance.door else "127.0.0.1"
    guard = Guard(coordinator, gateways.is_secret)
    dispatcher = Dispatcher(coordinator, run_task)
    board, workers = Board(agents, entrance, dispatcher), Workers(coordinator, agents)
    app[openapi.ROUTES] = tuple(routes(agents, entrance, gateways, dispatcher, board, workers))
    for route in app[openapi.ROUTES]:
        app.router.add_route(route.method, route.path, guard.before(route))
    await entrance.open_if_wanted()
    if settings.socket:
        await listeners.add(_bind(Path(settings.socket), 0o666))
    await listeners.add(_bind(own_socket, 0o600))
    if start_gateways and entrance.door and settings.listen:
        start_gateways(entrance.door, gateways.secret)
    await asyncio.gather(
        retention.keep_tidy(coordinator),
        accounting.keep_accounts(coordinator),
        dispatcher.run(),
        dispatcher.forecasts.keep_fresh(),
        board.recorder.run(),
        workers.run(),
    )


def _bind(path: Path, mode: int) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        short = f"/proc/self/fd/{(folder := os.open(path.parent, os.O_PATH))}/{path.name}"  # However long its path is.
        if path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(short) == 0:
                    raise Conflict(f"Another coordinator serves at {path}. Stop it, or give another --socket.")
            path.unlink()
        listener.bind(short)
        os.close(folder)
        path.chmod(mode)
    except OSError as error:
        raise Conflict(f"Cannot listen at {path}: {error.strerror}.") from None
    return listener
