"""One attempt at one task: its start, its limits, and the end of its whole process tree."""

import errno
import math
import os
import resource
import signal
import termios
import time
from contextlib import suppress
from typing import Any

from msgspec import json

from dibs_agent.cells import AffinityCell
from dibs_agent.cells.base import addressees, descendants, read, send_signal, write
from dibs_agent.layout import log_path, replies_path
from dibs_agent.shepherd import script
from dibs_agent.shepherd.input import Input
from dibs_agent.shepherd.launch import Launch, explain_spawn_failure
from dibs_agent.shepherd.namespaces import Namespaces
from dibs_agent.shepherd.output import Output, open_for_append
from dibs_agent.shepherd.replies import Replies
from dibs_agent.shepherd.rights import OWN, rights_of
from dibs_agent.shepherd.site import Site
from dibs_agent.shepherd.space import Space
from dibs_agent.shepherd.spawning import spawn
from dibs_shared.link import REPLIES_HANDLE, Cause, Ended, Evict
from dibs_shared.spec import parse_signal
from dibs_shared.text import printable, to_bytes
from dibs_shared.units import format_duration, format_size, parse_duration

# Work that took this long is worth a flush to disk, so that a power loss cannot erase its result.
DURABLE_AFTER_SECONDS = 1.0
_FIRST_SAMPLE_SECONDS = 0.05
# A notice that is longer than the time limit waits this long, so that the task can set its handler.
_FIRST_NOTICE_SECONDS = 5.0
_WATCH_SECONDS = 0.2
_SLOWEST_SAMPLE_SECONDS = 10.0
_KILL_AGAIN_SECONDS = 0.05
_OWN_UMASK = 0o077
_MAX_MESSAGE_LENGTH = 5000
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class Task:
    def __init__(self, launch: Launch, position: int, site: Site, namespaces: Namespaces) -> None:
        self.launch, self.position, self._site, self._namespaces = launch, position, site, namespaces
        self._cell, self._mem, self._rights = site.cell, launch.limits.mem, OWN
        self._space: Space | None = None
        self._is_nodes_fault = False
        self._terminal: tuple[int, int] | None = None
        self._was_told = False
        self.started_at = time.monotonic()
        self.outputs: list[Output] = []
        self.input: Input | None = None
        self.replies: Replies | None = None
        self.output_offset = 0
        self.finished = False
        self._pid = 0
        self._status: int | None = None
        self._cause: Cause | None = None
        self._message = ""
        self._cpu_seconds, self._peak_mem, self._largest = 0.0, 0, 0
        limit = launch.spec.time
        self._time_up_at = self.started_at + parse_duration(limit) if limit else math.inf
        notice = None if launch.keeps_room else launch.spec.notice
        self._notice_at = (
            max(self._time_up_at - notice.seconds, self.started_at + _FIRST_NOTICE_SECONDS) if notice else math.inf
        )
        self._stdin: int | None = None
        self._kill_at = math.inf
        self._sample_at = self.started_at + _FIRST_SAMPLE_SECONDS

    def prepare(self) -> None:
        """All of the start that may be done twice, and so may come before the journal's record of it."""
        launch, node = self.launch, self._site.node
        try:
            self._rights = rights_of(launch.user, launch.may_be_root)
        except OSError as error:
            self._fail(None, f"Node {node} cannot run it: {error.strerror}.")
            return
        try:
            self._surround()
        except OSError as error:
            self._fail(None, f"Node {node} could not set up its space, network or GPUs: {error.strerror}.")
            self._is_nodes_fault = not launch.limits.inside
            return
        if self._space and not self._space.is_in_reach():
            where = f"Scratch and volumes on node {node} are in {self._site.root}"
            self._fail(None, f"{where}, which {launch.user} cannot reach. Its agent needs another --folder.")
            return
        try:
            if launch.spec.script and not launch.keeps_room:
                script.provide(launch.spec.script, self._site, self._rights)
        except OSError as error:
            self._fail(None, f"Node {node} could not store its script: {error.strerror}.")
            self._is_nodes_fault = True
            return
        with self._rights.for_files():  # Pipes too, or the task could not open /dev/stdout.
            self._open_files()

    def _open_output(self, path: str, truncate: bool) -> int:
        """Returns the size that the file has."""
        os.umask(self.launch.spec.umask)
        try:
            file = open_for_append(to_bytes(path), os.O_TRUNC * truncate, 0o666, 0o777)
        finally:
            os.umask(_OWN_UMASK)
        self.outputs.append(Output(printable(path), file, rights=self._rights))
        return os.fstat(file).st_size

    def _open_files(self) -> None:
        launch, spec, lease = self.launch, self.launch.spec, self.launch.lease
        root, node = self._site.root, self._site.node
        try:
            os.chdir(launch.cwd)
        except OSError as error:
            folder = printable(spec.cwd)
            self._fail(None, f"Cannot enter the folder {folder} on node {node}: {error.strerror}. Check --cwd.")
            return
        path, patterns = spec.output and spec.output_path(launch.indices.index_at(self.position)), launch.patterns
        if patterns:
            launch.learn_facts(self.position)
        try:
            if patterns and patterns.stdout:
                self.output_offset = self._open_output(path := launch.path_for(patterns.stdout), not patterns.append)
                if (errors := launch.path_for(patterns.stderr)) and errors != path:
                    self._open_output(path := errors, not patterns.append)
            elif path:
                self.output_offset = self._open_output(path, truncate=lease.attempt == 1)
            elif spec.window:
                self._terminal = os.openpty()
                termios.tcsetwinsize(self._terminal[0], spec.window)
                self.outputs.append(Output(log_path(root, lease.job, 0, lease.attempt, False), None, self._terminal))
            else:
                for stderr in (False, True) if spec.split_stderr else (False,):
                    self.outputs.append(Output(log_path(root, lease.job, self.position, lease.attempt, stderr)))
        except OSError as error:
            self._fail(None, f"Cannot write to {printable(path or root)}: {error.strerror}. Check --output.")
            return
        if patterns and (path := launch.path_for(patterns.stdin)):
            try:
                self._stdin = os.open(to_bytes(path), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
                os.set_blocking(self._stdin, True)
            except OSError as error:
                self._fail(None, f"Cannot read its input, {printable(path)}: {error.strerror}.")

    def _surround(self) -> None:
        site, limits, variables = self._site, self.launch.limits, self.launch.variables
        if limits.inside:
            if not (pids := descendants(site.host) if site.host else []):
                raise ProcessLookupError(errno.ESRCH, "the task that it was to join has ended")
            pairs = (pair.partition(b"=") for pair in read(f"/proc/{pids[0]}/environ").split(b"\0"))
            variables |= {
                name: value
                for name, _, value in pairs
                if name and name.decode(errors="replace") not in self.launch.spec.env
            }
            if limits.bridge:
                self._namespaces.share_network(pids[0])
        elif limits.bridge and site.bridge:
            variables[b"DIBS_ADDRESS"] = self._namespaces.make_network(site.bridge).encode()
        elif limits.bridge:
            raise OSError(errno.ENETDOWN, "its agent has no bridge any more")
        if limits.disk or limits.volumes:
            self._space = Space(site.root, site.cell.name, limits, self._rights)
            variables |= self._space.prepare()
        if site.devices:
            self._namespaces.hide(tuple(path for uuid, path in site.devices.items() if uuid not in limits.gpus))

    def spawn(self) -> None:
        launch = self.launch
        arguments = launch.prepare(self.position)
        actions: list[tuple[Any, ...]] = [
            (os.POSIX_SPAWN_DUP2, self.outputs[0].writer, 1),
            (os.POSIX_SPAWN_DUP2, self.outputs[-1].writer, 2),
        ]
        if self._stdin is not None:
            actions.append((os.POSIX_SPAWN_DUP2, self._stdin, 0))
        if launch.spec.worker or (launch.spec.takes_input and launch.lease.attempt == 1):
            with self._rights.for_files():
                self.input = Input(self._terminal)
            actions.append((os.POSIX_SPAWN_DUP2, self.input.reader, 0))
        if self._terminal:  # Opened by name, in the new session, it becomes the controlling terminal.
            actions.append((os.POSIX_SPAWN_OPEN, 0, os.ttyname(self._terminal[1]), os.O_RDWR, 0))
        if launch.spec.worker:
            self.replies = Replies(replies_path(self._site.root, launch.lease.job, self.position, launch.lease.attempt))
            actions.append((os.POSIX_SPAWN_DUP2, self.replies.writer, REPLIES_HANDLE))
        if b"/" not in arguments[0]:
            os.putenv(b"PATH", launch.variables.get(b"PATH", os.defpath))  # It searches the caller's.
        try:
            os.umask(launch.spec.umask)
            self._namespaces.enter_network()
            self._cell.enter()
            with self._rights.for_spawn():
                self._pid = spawn(arguments, launch.variables, actions, _IGNORED_BY_PYTHON)
            if launch.limits.idle:
                _make_idle(self._pid)
        except OSError as error:
            with self._rights.for_files():
                status, message = explain_spawn_failure(error, arguments[0], self._site.node)
            self._fail(status, message.replace(self._site.script_file, printable(launch.spec.command[0])))
        finally:
            self._cell.leave()
            self._namespaces.drop_network()
            os.umask(_OWN_UMASK)
            if self.input:
                os.close(self.input.reader)
            if self._stdin is not None:
                os.close(self._stdin)

    def _fail(self, status: int | None, message: str) -> None:
        self._status, self._cause, self._message, self.finished = status, "start-failed", message, True
        self._namespaces.drop_network()

    @property
    def disk_used(self) -> int:
        return self._space.used if self._space else 0

    @property
    def written(self) -> int:
        return sum(output.written for output in self.outputs)

    @property
    def due_at(self) -> float:
        space_due_at = self._space.due_at if self._space else math.inf
        return min(self._time_up_at, self._notice_at, self._kill_at, self._sample_at, space_due_at)

    def obey(self, order: Evict) -> None:
        if order.reason == "oom" or order.kill:
            self.stop("oom" if order.reason == "oom" else "evicted", order.message, signal.SIGKILL)
        elif order.reason == "gpu-idle":
            self.stop("gpu-idle", order.message)
        else:
            self.stop("evicted", order.message, signal.SIGTERM if order.reason == "cancelled" else None, order.reason)

    def stop(self, cause: Cause, message: str = "", number: int | None = None, reason: str = "") -> None:
        """Signals the whole tree, and kills it after the grace. Without a number, sends the job's signal."""
        spec = self.launch.spec
        if number == signal.SIGKILL:
            self._kill_at = 0
        elif self._kill_at == math.inf:
            self._tell(reason or cause, message, parse_duration(spec.grace))
            pids = descendants(os.getpid())
            if not (reason == "evicted" and self._give_notice()):
                send_signal(pids, number or parse_signal(spec.signal))
            self._notice_at = math.inf
            send_signal(pids if self._terminal else (), signal.SIGHUP)  # A shell heeds nothing else.
            send_signal(pids, signal.SIGCONT)  # A stopped process would never see it.
            self._kill_at = time.monotonic() + parse_duration(spec.grace)
        if self._cause is None and self._status is None:
            self._cause, self._message = cause, message

    def _give_notice(self) -> bool:
        """Returns whether any process was there to get it."""
        notice, self._notice_at = self.launch.spec.notice, math.inf
        if not notice or self.launch.keeps_room:
            return False
        send_signal(pids := addressees(os.getpid(), notice.to), parse_signal(notice.signal))
        return bool(pids)

    def _tell(self, reason: str, message: str, grace: float) -> None:
        """Before the signal, so that its handler finds the file."""
        notice = {"reason": reason, "message": message, "grace": grace, "kill_at": time.time() + grace}
        self._was_told = True
        with suppress(OSError):
            with open(f"{self._site.stop_file}.new", "wb") as file:
                file.write(json.encode(notice) + b"\n")
            self._rights.hand_over(file.name, self._site.root)
            os.replace(file.name, self._site.stop_file)

    def reap(self) -> None:
        """The shepherd is a subreaper, so having no children means that the whole tree is gone."""
        try:
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = child
                self._cpu_seconds += usage.ru_utime + usage.ru_stime
                self._largest = max(self._largest, usage.ru_maxrss << 10)
                if pid == self._pid and self._status is None:
                    self._status = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            self.finished = True
            return
        # During a grace the rest may be saving their work; otherwise they are leftovers.
        if self._status is not None and self._kill_at == math.inf:
            self._kill_at = 0

    def keep_time(self, now: float) -> bool:
        """Returns whether there is news for the agent."""
        disk_used = self.disk_used
        if self._space and now >= self._space.due_at and (problem := self._space.check(now)):
            self.stop("disk", problem, signal.SIGKILL)
        if now >= self._notice_at:
            self._give_notice()
        if now >= self._time_up_at:
            self._time_up_at = math.inf
            limit = format_duration(parse_duration(self.launch.spec.time or ""))
            self.stop("timeout", f"It reached its time limit of {limit}. Raise --time.")
        if now >= self._sample_at:
            self._sample_memory(now)
        if now >= self._kill_at:
            send_signal(descendants(os.getpid()))
            self._kill_at = now + _KILL_AGAIN_SECONDS
        return self.disk_used != disk_used

    def _sample_memory(self, now: float) -> None:
        cell = self._cell
        if not self._peak_mem and (self.launch.limits.idle or not self._mem):
            _offer_to_the_kernel(1000 if self.launch.limits.idle else 500)
        self._sample_at = now + min(now - self.started_at, _SLOWEST_SAMPLE_SECONDS)
        if isinstance(cell, AffinityCell) and self._mem:
            self._sample_at = min(self._sample_at, now + _WATCH_SECONDS)
            if cell.memory_ceiling() <= min(self._mem, self._peak_mem):
                return
        used = cell.memory_used(os.getpid())
        self._peak_mem = max(self._peak_mem, used)
        if not cell.kernel_limits_memory and 0 < self._mem < used:
            self.stop("oom", self._out_of_memory(), signal.SIGKILL)

    def _out_of_memory(self) -> str:
        peak = f"its peak {format_size(self._peak_mem)}"
        if self._mem:
            return f"It ran out of memory: its limit is {format_size(self._mem)}, and {peak}. Raise --mem."
        return f"Node {self._site.node} ran out of memory, with {peak}. Reserve what it needs with --mem."

    def _were_ours(self, kills: int) -> bool:
        """A task and the guests of `dibs exec` share one cgroup, and so one count of kills."""
        with suppress(OSError), open(self._site.kills_file, "ab") as claimed:
            if not self.launch.limits.inside:
                return kills > claimed.tell()
            claimed.write(bytes(kills * bool(self._status)))
        return bool(self._status) or not self.launch.limits.inside

    def finish(self, memory_kills: int) -> Ended:
        seconds, sizes = time.monotonic() - self.started_at, [0, 0]
        cause, message = self._cause, self._message
        # A child begins with its parent's peak, so a figure up to that says only that it was no more.
        if not self._peak_mem or self._largest > (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024) << 10:
            self._peak_mem = max(self._peak_mem, self._largest)
        if self._was_told:
            with suppress(OSError):
                os.unlink(self._site.stop_file)
        if self._space:
            if (
                cause != "start-failed"
                and (problem := self._space.check(time.monotonic(), last_time=True))
                and not cause
            ):
                cause, message = "disk", problem
            self._space.clean(started=cause != "start-failed")
        if memory_kills and self._were_ours(memory_kills) and cause not in ("evicted", "oom"):
            # The tree's peak may have come between two samples, but the kernel kills only at the limit.
            self._peak_mem = max(self._peak_mem, self._mem)
            cause, message = "oom", self._out_of_memory()
        for stream, output in enumerate(self.outputs):
            output.close(durable=seconds >= DURABLE_AFTER_SECONDS)
            sizes[stream] = output.written
            if output.problem and not cause:
                cause, message = "disk", output.problem
        used = self._cpu_seconds, self._peak_mem or None, sizes[0], sizes[1], self._is_nodes_fault
        message = message[:_MAX_MESSAGE_LENGTH]
        return Ended(self.launch.lease.id, self.position, seconds, self._status, cause, message, *used)


def _make_idle(pid: int) -> None:
    """posix_spawn cannot set this policy, and the shepherd could not leave it again without root."""
    for process in (pid, *descendants(pid)):
        with suppress(OSError):
            os.sched_setscheduler(process, os.SCHED_IDLE, os.sched_param(0))


def _offer_to_the_kernel(score: int) -> None:
    """Should the kernel have to choose a victim after all, it then chooses as the agent would."""
    for pid in descendants(os.getpid()):
        with suppress(OSError):
            write(f"/proc/{pid}/oom_score_adj", score)
