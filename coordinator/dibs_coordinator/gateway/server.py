"""Puts the gateway together and serves it on the cluster's Unix socket."""

import asyncio
import os
import socket
import time
from pathlib import Path

from aiohttp import web

from dibs_coordinator.gateway import routes
from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.gateway.http import answer_errors_and_check_caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.store import Store
from dibs_shared.api import MAX_REQUEST_BYTES

# How long a request can be sent again without being carried out again.
REPLY_KEPT_SECONDS = 86400


async def serve(folder: Path, socket_name: str, seed: int = 0) -> None:
    coordinator = Coordinator(Store(folder / "store.db"), seed)
    agents = Agents(coordinator)
    app = web.Application(middlewares=[answer_errors_and_check_caller], client_max_size=MAX_REQUEST_BYTES)
    app.add_routes([*routes.Api(coordinator, agents).routes(), web.get("/v1/link", agents.serve)])
    runner = web.AppRunner(app, access_log=None, keepalive_timeout=3600)
    await runner.setup()
    await web.SockSite(runner, _bind(folder, socket_name), backlog=4096).start()
    while True:
        await asyncio.sleep(3600)
        with coordinator.changing():
            coordinator.store.forget_replies(time.time() - REPLY_KEPT_SECONDS)


def _bind(folder: Path, name: str) -> socket.socket:
    # The store's lock is ours, so a socket that is here was left by a coordinator that died.
    (folder / name).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    handle = os.open(folder, os.O_PATH)
    listener.bind(f"/proc/self/fd/{handle}/{name}")  # Short, however long the folder's path is.
    os.close(handle)
    (folder / name).chmod(0o600)
    return listener
