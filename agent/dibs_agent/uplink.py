"""`dibs agent`: keeps one WebSocket to the coordinator open, for ever."""

import asyncio
import logging
import resource
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
import uvloop
from msgspec import msgpack

from dibs_agent import files
from dibs_agent.agent import Agent
from dibs_agent.doors import Doors
from dibs_shared import link
from dibs_shared.errors import Conflict, Denied
from dibs_shared.services import AgentSettings
from dibs_shared.tokens import parse_token

log = logging.getLogger(__name__)

_FIRST_LOOK_SECONDS = 0.02  # Not at once: that would hold up the start.
_FIRST_COMPLAINT_SECONDS, _COMPLAINT_SECONDS = 5, 600
_AFTER_REFUSAL_SECONDS = 1
_decode = msgpack.Decoder(link.FromCoordinator).decode


def run(root: Path, socket: Path, settings: AgentSettings, on_alive: Callable[[], None]) -> None:
    """Returns after SIGTERM or SIGINT. Running tasks go on. An agent that has joined a cluster needs no socket."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(_serve(root, socket, settings, on_alive))


async def _serve(root: Path, socket: Path, settings: AgentSettings, on_alive: Callable[[], None]) -> None:
    agent = Agent(root, settings)
    # One socket for each shepherd. Tasks come from the template, which keeps the usual limit.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    who, hardware = agent.identity, agent.offer.hardware
    log.info("Node %s: %d CPUs, %s", who.name, len(hardware.cpus), hardware.enforcement)

    loop = asyncio.get_running_loop()
    ended: asyncio.Future[BaseException | None] = loop.create_future()

    def end(error: BaseException | None) -> None:
        if not ended.done():
            ended.set_result(error)

    # After a bug the agent's picture may be wrong. A new agent rebuilds it from the journals.
    loop.set_exception_handler(lambda _, context: end(context.get("exception")) if "handle" in context else None)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, end, None)
    doors = Doors(parse_token(who.credential) if who.credential else socket, lambda: agent.terms)
    work = _stay_connected(agent, doors), _tend(agent, on_alive), _guard_memory(agent), _erase_old_output(agent, root)
    chores = list(map(asyncio.create_task, work))
    for chore in chores:
        chore.add_done_callback(lambda done: end(None if done.cancelled() else done.exception()))
    error = await ended
    for chore in chores:
        chore.cancel()
    await agent.close()
    if error:
        raise error


async def _tend(agent: Agent, on_alive: Callable[[], None]) -> None:
    while True:
        agent.tend()
        on_alive()
        await asyncio.sleep(agent.terms.usage_seconds)


async def _guard_memory(agent: Agent) -> None:
    pause = _FIRST_LOOK_SECONDS
    while True:
        await agent.flock.is_busy.wait()
        await asyncio.sleep(pause)
        pause = agent.pressure.check() if agent.flock.by_slot else _FIRST_LOOK_SECONDS


async def _erase_old_output(agent: Agent, root: Path) -> None:
    last = float("-inf")
    while True:
        await asyncio.sleep(link.USAGE_SECONDS)
        if (kept := agent.terms.keep_logs_seconds) and time.monotonic() > last + min(3600, kept / 2):
            running = {f"{task.job}.{task.position}.{task.attempt}" for task in agent.flock.running()}
            await asyncio.to_thread(files.erase_old_output, str(root), kept, running)
            last = time.monotonic()


async def _stay_connected(agent: Agent, doors: Doors) -> None:
    complain_at, last_refusal = time.monotonic() + _FIRST_COMPLAINT_SECONDS, ""
    async with doors.http:
        while True:
            try:
                async with await doors.connect() as socket:
                    refusal = await _converse(agent, socket, doors)
                if refusal and refusal != last_refusal:
                    log.warning("The coordinator hung up. %s", refusal)
                complain_at, last_refusal = time.monotonic() + _FIRST_COMPLAINT_SECONDS, refusal
                await asyncio.sleep(_AFTER_REFUSAL_SECONDS * bool(refusal))
            except (aiohttp.ClientError, OSError) as error:
                if (
                    isinstance(error, aiohttp.WSServerHandshakeError)
                    and error.status in (401, 403)
                    and doors.is_at_head
                ):
                    raise Denied(
                        "The coordinator does not know this node's credential: it was revoked, or the node removed. "
                        f"Join again, with a token from `dibs token create --node {agent.identity.name}`. Tasks go on."
                    ) from None
                if time.monotonic() >= complain_at:
                    is_another = isinstance(error, aiohttp.ServerFingerprintMismatch)
                    why = "what answers has another certificate" if is_another else str(error) or "it takes too long"
                    log.warning("No coordinator at %s (%s); still trying", doors.name, why)
                    complain_at = time.monotonic() + _COMPLAINT_SECONDS
            await asyncio.sleep(doors.pause_seconds())


async def _converse(agent: Agent, socket: "aiohttp.ClientWebSocketResponse[Any]", doors: Doors) -> str:
    """Returns what the coordinator said, if it hung up."""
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
            if isinstance(message, link.Refusal):
                if message.final:
                    raise Conflict(f"The coordinator refused this agent. {message.message}")
                return message.message
            if isinstance(message, link.Welcome):
                log.info("Connected to %s", doors.name)
                agent.welcomed(message, outbox.put_nowait)
            else:
                agent.obey(message)
            if isinstance(message, link.Welcome | link.Terms) and doors.has_better:
                break
    finally:
        writer.cancel()
        agent.disconnected()
    return ""
