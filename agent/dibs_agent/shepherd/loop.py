"""A shepherd: runs its slot's tasks one after another, whether or not an agent is there to hear of it."""

import math
import os
import select
import signal
import socket
import time
from collections import deque
from contextlib import suppress

from msgspec import Struct, msgpack

from dibs_agent.frames import frame, take_frames
from dibs_agent.shepherd.input import CLOSED
from dibs_agent.shepherd.journal import Journal
from dibs_agent.shepherd.launch import Launch
from dibs_agent.shepherd.messages import FromShepherd, Status, Sync, ToShepherd
from dibs_agent.shepherd.namespaces import Namespaces
from dibs_agent.shepherd.replies import GONE, Replies
from dibs_agent.shepherd.site import Site
from dibs_agent.shepherd.task import DURABLE_AFTER_SECONDS, Task
from dibs_shared import link

# News waits this long for more news, unless the slot is about to go idle.
_REPORT_SECONDS = 0.025
_decode = msgpack.Decoder(ToShepherd).decode


class _Queued(Struct, gc=False):
    lease: link.Lease
    environment: bytes
    next: int
    expires_at: float


class Shepherd:
    def __init__(self, site: Site, listener: socket.socket) -> None:
        self._site, self._cell, self._namespaces = site, site.cell, Namespaces()
        self._journal = Journal(site.folder)
        self._listener, self._inbox = listener, bytearray()
        self._agent: socket.socket | None = None
        self._queue: deque[_Queued] = deque()
        self._task: Task | None = None
        self._launch: Launch | None = None
        self._bind: link.Bind | None = None
        self._watch: link.Watch | None = None
        self._last_lease = self._synced = 0
        self._report_at = math.inf
        self._checked_cell_at = 0.0
        self._reusable, self._retiring, self._terminated = True, False, False

        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_terminated", True))
        self._poll = select.poll()
        self._poll.register(self._signals, select.POLLIN)
        self._cell.move_in()
        self._memory_kills = self._cell.memory_kills()
        self._accept()

    def run(self) -> None:
        while self.act():
            due_at = self.due_at
            self.wait(None if due_at == math.inf else max(0.0, due_at - time.monotonic()))

    def act(self) -> bool:
        """Returns whether to go on living."""
        now = time.monotonic()
        if self._terminated:
            self._terminate()
        if self._queue and (now >= self._queue[0].expires_at or not self._reusable):
            self._give_back()
        if not self._task:
            if self._queue:
                self._start_next()
            elif self._retiring or not self._agent:
                self._report()
                return False
        # A start that has failed is told together with its end, so that it does not pass for one that worked.
        if now >= self._report_at and not (self._task and self._task.finished):
            self._report()
        return True

    @property
    def due_at(self) -> float:
        task, due_at = self._task, self._report_at
        if task:
            due_at = 0 if task.finished else min(due_at, task.due_at)
        return min(due_at, self._queue[0].expires_at) if self._queue else due_at

    def wait(self, seconds: float | None) -> None:
        task = self._task
        for handle, _ in self._poll.poll(seconds and 1000 * seconds):
            if handle == self._signals:
                os.read(handle, 4096)
                if task and not task.finished:
                    task.reap()
            elif handle == self._listener.fileno():
                self._accept()
            elif self._agent and handle == self._agent.fileno():
                self._listen(self._agent)
            elif task:
                self._pump(task, handle)
        if task:
            if task.finished:
                self._finish(task)
            elif (now := time.monotonic()) >= task.due_at and task.keep_time(now):
                self._report_at = now

    def _start_next(self) -> None:
        queued = self._queue[0]
        lease, position = queued.lease, queued.next
        queued.next += 1
        if queued.next == lease.stop:
            self._queue.popleft()
        assert self._bind
        if not self._launch or self._launch.lease is not lease:
            self._launch = Launch(lease, queued.environment, self._site, self._bind)
        task = self._task = Task(self._launch, position, self._site, self._namespaces)
        task.prepare()
        self._journal.append(link.Started(lease.id, position, task.started_at, task.output_offset))
        if not task.finished:
            task.spawn()
        for output in task.outputs:
            self._poll.register(output.reader, select.POLLIN)
        if task.replies:
            self._poll.register(task.replies.reader, select.POLLIN)
        # Someone is watching a task of `dibs run`, and its input cannot flow until its start is known.
        delay = _REPORT_SECONDS / 10 if self._launch.spec.split_stderr or self._launch.spec.window else _REPORT_SECONDS
        self._report_at = min(self._report_at, task.started_at + delay)

    def _finish(self, task: Task) -> None:
        for output in task.outputs:
            self._poll.unregister(output.reader)
        if task.input:
            self._unwatch_input(task)
            task.input.close()
            self._pump_input(task)
        if task.replies:
            self._poll.unregister(task.replies.reader)
            task.replies.close()
            for answer in task.replies.answers(is_over=True):
                self._send(answer)
        kills = self._cell.memory_kills()
        ended = task.finish(kills - self._memory_kills)
        self._journal.append(ended)
        if ended.seconds >= DURABLE_AFTER_SECONDS:
            self._journal.make_durable()
        self._journal.rotate_if_full()
        self._task, self._watch, self._memory_kills = None, None, kills

        if ended.cause == "start-failed":
            self._give_back()  # It may be the node's fault, and the rest would fail before anyone could tell.
        now = task.started_at + ended.seconds
        if now >= self._checked_cell_at + _REPORT_SECONDS:
            self._checked_cell_at = now
            self._reusable = not self._cell.holds_files_in_memory()
        self._report_at = min(self._report_at, now + _REPORT_SECONDS) if self._queue else 0
        if not self._queue:
            os.chdir("/")  # So as not to keep a file system busy.

    def _give_back(self) -> None:
        for queued in self._queue:
            self._journal.append(link.Returned(queued.lease.id, queued.next))
        self._queue.clear()
        self._report_at = 0

    def _terminate(self) -> None:
        """The machine is shutting down: leave a record that will survive that."""
        self._terminated, self._retiring, self._reusable = False, True, False
        self._give_back()
        self._journal.make_durable()
        if self._task:
            self._task.stop("node-lost", f"Node {self._site.node} was shutting down.", signal.SIGTERM)

    def _pump(self, task: Task, handle: int) -> None:
        for output in task.outputs:
            if output.reader == handle:
                output.pump()
                if output.problem:
                    task.stop("disk", output.problem, signal.SIGKILL)
                self._tell_watcher(task)
                return
        if task.replies and task.replies.reader == handle:
            task.replies.pump()
            self._pass_on(task.replies)
        else:
            self._pump_input(task)

    def _pass_on(self, replies: Replies) -> None:
        for answer in replies.answers():
            self._send(answer)
        self._poll.modify(replies.reader, select.POLLIN * replies.has_room)

    def _tell_watcher(self, task: Task) -> None:
        if self._watch and task.written > self._watch.seen:
            self._send(link.Grew(self._watch.job))
            self._watch = None

    def _pump_input(self, task: Task) -> None:
        if task.input:
            self._unwatch_input(task)
            for answer in task.input.pump():
                self._send(answer)
            if task.input.unsent and task.input.writer is not None:
                self._poll.register(task.input.writer, select.POLLOUT)

    def _unwatch_input(self, task: Task) -> None:
        if task.input and task.input.writer is not None:
            with suppress(KeyError):
                self._poll.unregister(task.input.writer)

    def _accept(self) -> None:
        self._agent, _ = self._listener.accept()
        self._poll.register(self._agent, select.POLLIN)
        # The next agent is heard only once all that this one sent has been read.
        with suppress(KeyError):
            self._poll.unregister(self._listener)

    def _listen(self, agent: socket.socket) -> None:
        try:
            data = agent.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            self._poll.unregister(agent)
            self._poll.register(self._listener, select.POLLIN)
            agent.close()
            self._agent, self._inbox = None, bytearray()
            return
        self._inbox += data
        for body in take_frames(self._inbox):
            self._obey(_decode(body))

    def _obey(self, message: ToShepherd) -> None:
        task = self._task
        if isinstance(message, link.Bind):
            expires_at = time.monotonic() + link.LEASE_SECONDS
            for lease in message.leases:
                environment = bytes(message.environments[lease.environment])
                self._queue.append(_Queued(lease, environment, lease.first, expires_at))
            self._bind, self._last_lease = message, message.leases[-1].id
        elif isinstance(message, link.Recall | Sync):
            self._synced = message.number if isinstance(message, Sync) else self._synced
            self._give_back()
        elif isinstance(message, link.Evict):
            if task and (task.launch.lease.id, task.position) == (message.lease, message.position):
                task.obey(message)
        elif isinstance(message, link.Watch):
            if task and task.launch.lease.job == message.job:
                self._watch = message
                self._tell_watcher(task)
        elif isinstance(message, link.Feed):
            if task and task.input and task.launch.lease.id == message.lease:
                self._unwatch_input(task)
                task.input.feed(message)
                self._pump_input(task)
            else:
                self._send(link.Answer(message.request, error=CLOSED))
        elif isinstance(message, link.Collect):
            if task and task.replies and (task.launch.lease.id, task.position) == (message.lease, message.position):
                task.replies.ask(message)
                self._pass_on(task.replies)
            else:
                self._send(link.Answer(message.request, error=GONE))
        else:
            self._retiring = True

    def _report(self) -> None:
        self._report_at = math.inf
        bind, journal = self._bind if self._task or self._queue else None, self._journal
        slot, limits = (bind.slot, bind.limits) if bind else (None, None)
        position = journal.segment, journal.offset, self._synced, self._last_lease
        status = Status(os.getpid(), *position, slot, limits, self._reusable)
        if task := self._task:
            lease = task.launch.lease
            status.running, status.disk, status.started_at = (lease.id, task.position), task.disk_used, task.started_at
            status.job, status.attempt, status.user = lease.job, lease.attempt, task.launch.user
        self._send(status)

    def _send(self, message: FromShepherd) -> None:
        if self._agent:
            with suppress(ConnectionError):
                self._agent.sendall(frame(message))
