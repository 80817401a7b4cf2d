"""`dibs agent`: keeps one WebSocket to the coordinator open, for ever."""

import asyncio
import logging
import os
import resource
import signal
from contextlib import suppress
from pathlib import Path

import aiohttp
import uvloop
from msgspec import msgpack

from dibs_agent.agent import USAGE_SECONDS, Agent
from dibs_shared import link
from dibs_shared.errors import Conflict
from dibs_shared.services import AgentSettings

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 60
_FIRST_LOOK_SECONDS = 0.02  # Not at once: that would hold up the start.
_decode = msgpack.Decoder(link.FromCoordinator).decode


def run(root: Path, coordinator: Path, name: str | None, settings: AgentSettings) -> None:
    """Returns after SIGTERM or SIGINT. Running tasks go on."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(_serve(root, coordinator, name, settings))


async def _serve(root: Path, coordinator: Path, name: str | None, settings: AgentSettings) -> None:
    agent = Agent(root, name, settings)
    # One socket for each shepherd. Tasks come from the template, which keeps the usual limit.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    log.info(
        "Node %s: %d CPUs, %s", agent.identity.name, len(agent.offer.hardware.cpus), agent.offer.hardware.enforcement
    )

    loop = asyncio.get_running_loop()
    ended: asyncio.Future[BaseException | None] = loop.create_future()

    def end(error: BaseException | None) -> None:
        if not ended.done():
            ended.set_result(error)

    # After a bug the agent's picture may be wrong. A new agent rebuilds it from the journals.
    loop.set_exception_handler(lambda _, context: end(context.get("exception")) if "handle" in context else None)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, end, None)
    chores = [
        asyncio.create_task(chore)
        for chore in (_stay_connected(agent, coordinator), _tend(agent), _guard_memory(agent))
    ]
    for chore in chores:
        chore.add_done_callback(lambda done: end(None if done.cancelled() else done.exception()))
    error = await ended
    for chore in chores:
        chore.cancel()
    await agent.close()
    if error:
        raise error


async def _tend(agent: Agent) -> None:
    while True:
        agent.tend()
        await asyncio.sleep(USAGE_SECONDS)


async def _guard_memory(agent: Agent) -> None:
    pause = _FIRST_LOOK_SECONDS
    while True:
        await agent.flock.is_busy.wait()
        await asyncio.sleep(pause)
        pause = agent.pressure.check() if agent.flock.by_slot else _FIRST_LOOK_SECONDS


async def _stay_connected(agent: Agent, coordinator: Path) -> None:
    address = f"/proc/self/fd/{os.open(coordinator.parent, os.O_PATH)}/{coordinator.name}"  # Always short.
    failures = 0
    async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(address)) as session:
        while True:
            with suppress(aiohttp.ClientError, ConnectionError, TimeoutError):
                async with session.ws_connect(
                    "http://dibs/v1/link", max_msg_size=0, heartbeat=_HEARTBEAT_SECONDS
                ) as socket:
                    failures = 0
                    await _converse(agent, socket)
            failures += 1
            if failures == 100:
                log.warning("No coordinator answers at %s; still trying", coordinator)
            await asyncio.sleep(0.05 if failures < 200 else 1)


async def _converse(agent: Agent, socket: aiohttp.ClientWebSocketResponse) -> None:
    outbox: asyncio.Queue[link.FromAgent] = asyncio.Queue()

    async def write() -> None:
        with suppress(ConnectionError):
            while True:
                await socket.send_bytes(msgpack.encode(await outbox.get()))

    outbox.put_nowait(await agent.hello())
    writer = asyncio.create_task(write())
    try:
        async for frame in socket:
            if frame.type is not aiohttp.WSMsgType.BINARY:
                break
            message = _decode(frame.data)
            if isinstance(message, link.Welcome):
                log.info("Connected to the coordinator")
                agent.welcomed(message, outbox.put_nowait)
            elif not isinstance(message, link.Refusal):
                agent.obey(message)
            elif message.final:
                raise Conflict(f"The coordinator refused this agent. {message.message}")
            else:
                log.warning("The coordinator hung up. %s", message.message)
                await asyncio.sleep(1)
    finally:
        writer.cancel()
        agent.disconnected()
