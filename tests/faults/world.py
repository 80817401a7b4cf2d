"""The real coordinator, store, link, agents and shepherds in one process, under a virtual clock.

Only the edges are stood in for: the network, the machines' hardware, and the tasks' processes.
"""

import asyncio
import inspect
import math
import os
import signal
import sqlite3
from collections import deque
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from aiohttp import WSMsgType

from dibs_agent import uplink
from dibs_agent.agent import Agent
from dibs_agent.cells import AffinityCell
from dibs_agent.shepherd.loop import Shepherd
from dibs_coordinator.gateway.agents import Agents, Session
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.store import STORE_NAME, Store
from dibs_shared import link
from dibs_shared.services import AgentSettings, CoordinatorSettings

GIB = 1 << 30
NODE_TIMEOUT = 20


class Loop(asyncio.SelectorEventLoop):
    """One process's event loop, turned by hand."""

    def __init__(self, world):
        self.world, self.errors = world, []
        super().__init__()
        self.set_exception_handler(lambda _, context: self.errors.append(context.get("exception")))

    def time(self):
        return self.world.now

    def turn(self):
        self.stop()
        self.run_forever()
        for error in filter(None, self.errors):
            raise error

    @contextmanager
    def entered(self):
        asyncio.events._set_running_loop(self)
        try:
            yield
        finally:
            asyncio.events._set_running_loop(None)

    def die(self):
        for task in asyncio.all_tasks(self):
            task._log_destroy_pending = False
            if inspect.iscoroutine(work := task.get_coro()) and inspect.getcoroutinestate(work) == inspect.CORO_CREATED:
                work.close()
        self.close()

    def _check_closed(self):
        """What was waiting when it died may schedule anything as it is collected. None of it runs."""


class Process:
    """In place of a shepherd's `Task`. Its command is how long it runs, and how likely it is to fail."""

    outputs, input, replies, output_offset, disk_used = (), None, None, 0, 0

    def __init__(self, world, launch, position, site):
        self.world, self.launch, self.position, self.node, self.cell = world, launch, position, site.node, site.cell
        self.task, self.attempt = (launch.lease.job, position), launch.lease.attempt
        self.started_at, self.due_at, self.finished, self.status, self.cause = world.now, math.inf, False, None, None

    def prepare(self):
        if self.world.machines[self.node].is_broken:
            self.finished, self.cause = True, "start-failed"

    def spawn(self):
        seconds, failing = map(float, self.launch.spec.command)
        self.due_at = self.world.now + seconds * self.world.chance.uniform(0.5, 1.5)
        self.status = int(self.world.chance.random() < failing)
        self.world.started(self)

    def obey(self, order):
        self.stop("evicted", grace=0 if order.kill else 0.05)

    def stop(self, cause, message="", number=None, grace=0):
        if not self.finished and self.world.now + grace < self.due_at:
            self.cause, self.status, self.due_at = self.cause or cause, -signal.SIGTERM, self.world.now + grace

    def keep_time(self, now):
        self.finished = True
        self.world.ended(self, succeeded=self.status == 0)

    def finish(self, memory_kills):
        return link.Ended(
            self.launch.lease.id, self.position, self.world.now - self.started_at, self.status, self.cause
        )


class Cable:
    """One connection. When it is cut, what is on the way is lost, and each end finds out in its own time."""

    def __init__(self):
        self.up, self.down, self.frames = deque(), deque(), asyncio.Queue()
        self.session, self.is_cut, self.has_greeted = None, False, False

    def cut(self):
        self.is_cut = True
        self.up.clear()
        self.down.clear()

    def send(self, data):
        self.down.append(data)

    def close(self):
        self.down.append(None)

    async def send_bytes(self, data):
        self.up.append(data)

    async def __aiter__(self):
        while (data := await self.frames.get()) is not None:
            yield SimpleNamespace(type=WSMsgType.BINARY, data=data)


class Machine:
    def __init__(self, world, name, cpus):
        self.world, self.name, self.root = world, name, world.folder / name
        self.hardware = link.Hardware(tuple(range(cpus)), 4 * GIB, 0, "none", serves_anyone=True)
        self.boots, self.shepherds, self.is_broken, self.cannot_fork = 0, {}, False, False
        self.agent = self.loop = self.cable = self.talk = None
        self.root.mkdir()

    def start_agent(self):
        self.world.building, self.loop = self, Loop(self.world)
        with self.loop.entered():
            self.agent = Agent(self.root, AgentSettings(name=self.name))

    def kill_agent(self):
        if self.agent:
            if self.cable:
                self.cable.cut()
            self.loop.die()
            for handle in self.agent.flock.handles:
                if handle.connection:
                    handle.connection.close()
            self.agent = self.loop = self.cable = self.talk = None

    def connect(self):
        self.cable = Cable()
        self.world.cables.append(self.cable)
        self.talk = self.loop.create_task(
            uplink._converse(self.agent, self.cable, SimpleNamespace(name="", has_better=False))
        )

    def turn(self):
        self.loop.turn()
        if self.talk and self.talk.done():
            self.talk.result()
            self.cable.cut()
            self.cable = self.talk = None

    def fork(self, site, listener):
        """In place of the template."""
        if self.cannot_fork:
            raise BlockingIOError(11, "no more processes")
        shepherd = Shepherd(site, listener.dup())
        self.shepherds[shepherd] = self.world.wakeup_handle
        return os.getpid()

    def step(self, shepherd):
        shepherd.wait(0)
        if not shepherd.act():
            self.kill_shepherd(shepherd)

    def kill_shepherd(self, shepherd):
        """Its task goes on until an agent finds it."""
        for handle in (self.shepherds.pop(shepherd), shepherd._signals, shepherd._journal._handle):
            os.close(handle)
        for socket in filter(None, (shepherd._agent, shepherd._listener)):
            socket.close()

    def lose_power(self):
        """Any end of each journal may not have reached the disk."""
        self.kill_agent()
        for shepherd in list(self.shepherds):
            self.kill_shepherd(shepherd)
        for process in [one for one in self.world.running if one.node == self.name]:
            self.world.ended(process, succeeded=False)
        self.boots, chance = self.boots + 1, self.world.chance
        for path in sorted(self.root.glob("shepherds/*/*")):
            if path.is_file() and chance.random() < 0.3:
                os.truncate(path, chance.randint(0, path.stat().st_size))


class FallibleCoordinator(Coordinator):
    dies_after_commit = is_dead = False
    bug = None

    def _perform(self, effects, binds):
        """Called after each commit."""
        for span in self.cluster.leases.values() if self.cluster.leaving else ():
            if self.cluster.slot_of(span).slot.eviction:
                self.evictions.add((span.job, span.first, span.attempt))
        self.is_dead |= self.dies_after_commit
        if not self.is_dead:
            super()._perform(effects, binds)

    def _roll_back(self, error):
        self.bug = self.bug or (None if isinstance(error, DiskFull) else error)
        return super()._roll_back(error)

    def fail_next_commit(self):
        def fail():
            del self.store.commit
            raise DiskFull

        self.store.commit = fail


class DiskFull(sqlite3.OperationalError):
    pass


class World:
    def __init__(self, folder: Path, chance):
        self.folder, self.chance, self.now = folder, chance, 1e6
        self.machines, self.cables, self.running, self.starts, self.successes = {}, [], [], [], set()
        self.evictions = set()  # As they were committed.
        self.overlaps = []  # Tasks that started while another attempt of them ran.
        self.coordinator = self.loop = self.agents = self.building = None
        self._patches = ExitStack()

    def __enter__(self):
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now, strftime=lambda form: str(self.now))
        clock.monotonic_ns = lambda: int(self.now * 1e9)
        usage = link.Usage(GIB, GIB)
        meter = SimpleNamespace(usage=usage, measure=lambda *_: link.Measured(), forget=lambda: None)
        signals = SimpleNamespace(SIGCHLD=0, SIGTERM=0, signal=lambda *_: None)
        signals.set_wakeup_fd = lambda handle, **_: setattr(self, "wakeup_handle", handle)

        async def at_once(function, *arguments):
            return function(*arguments)

        def kill_strays(cell):
            for process in [one for one in self.running if one.cell.name == cell.name]:
                self.ended(process, succeeded=False)
            return []

        timed = "service.coordinator", "service.submitting", "service.backups"
        stand_ins = {f"dibs_coordinator.{module}.time": clock for module in timed}
        stand_ins |= {f"dibs_agent.{module}.time": clock for module in ("agent", "flock", "shepherd.loop")}
        stand_ins |= {
            "asyncio.to_thread": at_once,
            "os.chdir": lambda path: None,
            "dibs_coordinator.service.wal._USUAL_BYTES": 0,
            "dibs_agent.agent.boot_id": lambda: str(self.building.boots),
            "dibs_agent.agent.discover": lambda unit: AffinityCell,
            "dibs_agent.agent.Meter": lambda *_: meter,
            "dibs_agent.agent.Offer": lambda *_: SimpleNamespace(
                hardware=self.building.hardware, memory=None, gpus=SimpleNamespace(devices={})
            ),
            "dibs_agent.flock.Template": lambda log: self.building,
            "dibs_agent.flock.secrets": SimpleNamespace(token_hex=lambda size: self.chance.randbytes(size).hex()),
            "dibs_agent.cells.AffinityCell.limit": lambda *_: None,
            "dibs_agent.cells.AffinityCell.move_in": lambda cell: None,
            "dibs_agent.cells.AffinityCell.strays": kill_strays,
            "dibs_agent.shepherd.journal._SEGMENT_BYTES": 150,
            "dibs_agent.shepherd.loop.signal": signals,
            "dibs_agent.shepherd.loop.Task": lambda launch, position, site, _: Process(self, launch, position, site),
        }
        for name, stand_in in stand_ins.items():
            self._patches.enter_context(patch(name, stand_in))
        return self

    def __exit__(self, *_):
        with self._patches:
            self.kill_coordinator()
            for machine in self.machines.values():
                machine.kill_agent()
                for shepherd in list(machine.shepherds):
                    machine.kill_shepherd(shepherd)

    def started(self, process):
        here = [one for one in self.running if one.node == process.node]
        taken = {cpu for one in here for cpu in one.launch.limits.pinned}
        assert not taken & {*process.launch.limits.pinned}, "a pinned CPU was given out twice"
        self.overlaps += [process for one in self.running if one.task == process.task]
        self.running.append(process)
        self.starts.append(process)

    def ended(self, process, succeeded):
        self.running.remove(process)
        if succeeded:
            self.successes.add(process.task)

    def start_coordinator(self):
        self.loop, settings = Loop(self), CoordinatorSettings(node_timeout=f"{NODE_TIMEOUT}s")
        with self.loop.entered():
            self.coordinator = FallibleCoordinator(Store(self.folder / STORE_NAME), settings)
            self.coordinator.evictions = self.evictions
            self.agents = Agents(self.coordinator)

    def kill_coordinator(self):
        """What was not committed is lost."""
        if self.coordinator:
            self.coordinator.store.close()
            self.loop.die()
            for cable in self.cables:
                cable.cut()
            self.coordinator, self.cables = None, []

    def turn_coordinator(self):
        self.loop.turn()
        if self.coordinator.bug:
            raise self.coordinator.bug
        if self.coordinator.is_dead:
            self.kill_coordinator()

    def carry_up(self, cable, repeat=False):
        if cable.up and not cable.is_cut:
            cable.session = cable.session or Session(self.agents, cable, Caller("user", "root"), "")
            with self.loop.entered():
                cable.session.receive(data := cable.up.popleft())
            if repeat and cable.has_greeted:
                cable.up.insert(self.chance.randint(0, len(cable.up)), data)
            cable.has_greeted = True

    def carry_down(self, cable, repeat=False):
        if cable.down and not cable.is_cut:
            cable.frames.put_nowait(data := cable.down.popleft())
            if repeat and data and b"Welcome" not in data:
                cable.down.insert(self.chance.randint(0, len(cable.down)), data)

    def notice_cut(self, cable):
        """At the coordinator's end."""
        self.cables.remove(cable)
        if cable.session:
            with self.loop.entered():
                cable.session.end()
