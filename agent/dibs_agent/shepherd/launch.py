"""From a lease to a process's arguments, environment and folder."""

import errno
import math
import os
from contextlib import suppress
from functools import lru_cache

from msgspec import msgpack

from dibs_agent.shepherd.site import Site
from dibs_shared.link import Bind, Lease
from dibs_shared.patterns import complete, varies_by_task
from dibs_shared.spec import JobSpec
from dibs_shared.text import fill, printable, to_bytes

_decode_spec = msgpack.Decoder(JobSpec).decode
# It outlasts the grace, so that what runs inside its allocation can use that time.
_KEEP_ROOM = [b"/bin/sh", b"-c", b"trap '' HUP INT TERM USR1 USR2; PATH=/bin:/usr/bin:$PATH exec sleep infinity"]


@lru_cache(maxsize=4)
def _decode_environment(encoded: bytes) -> dict[bytes, bytes]:
    return _as_bytes(msgpack.decode(encoded, type=dict[str, str]))


def _as_bytes(variables: dict[str, str]) -> dict[bytes, bytes]:
    return {to_bytes(name): to_bytes(value) for name, value in variables.items()}


class Launch:
    """What the tasks of one lease have in common."""

    def __init__(self, lease: Lease, environment: bytes, site: Site, bind: Bind) -> None:
        self.limits = limits = bind.limits
        self.user, self.may_be_root = bind.user, bind.may_be_root
        self.lease, self.spec = lease, _decode_spec(lease.spec)
        spec = self.spec
        self.indices, self.cwd = spec.indices, to_bytes(spec.cwd)
        self.keeps_room = spec.led and lease.first > 0
        self._script_file = os.fsencode(site.script_file)
        self.patterns, self.facts, self._site = None if self.keeps_room else spec.patterns, dict[str, str](), site
        self._to_complete = self.patterns.env if self.patterns else {}
        self.variables = variables = _decode_environment(environment) | {b"PWD": self.cwd} | _as_bytes(spec.env)
        if b"OMP_NUM_THREADS" not in variables:
            # The second tells a client inside the task that the first is not the user's own.
            variables[b"OMP_NUM_THREADS"] = variables[b"DIBS_THREADS"] = b"%d" % max(
                1, math.ceil(limits.millicpus / 1000)
            )
        variables[b"DIBS_JOB_ID"] = b"%d" % lease.job
        variables[b"DIBS_ATTEMPT"] = b"%d" % lease.attempt
        variables[b"DIBS_NODE"] = site.node.encode()
        variables[b"DIBS_CPUS"] = b"%g" % (limits.millicpus / 1000)
        variables[b"CUDA_VISIBLE_DEVICES"] = ",".join(limits.gpus).encode()
        variables[b"DIBS_STOP_FILE"] = os.fsencode(site.stop_file)
        if spec.script:
            variables[b"DIBS_LOCK_FILE"] = os.fsencode(site.lock_file)
        if meeting := lease.rendezvous:
            gang = {"RANK": lease.first, "WORLD_SIZE": spec.tasks, "LOCAL_RANK": lease.local_rank}
            gang |= {"DIBS_RANK": lease.first, "DIBS_WORLD_SIZE": spec.tasks, "MASTER_PORT": meeting.port}
            variables |= _as_bytes({name: str(value) for name, value in gang.items()})
            variables |= _as_bytes({"DIBS_HOSTS": meeting.hosts, "MASTER_ADDR": meeting.address})

    def learn_facts(self, position: int) -> None:
        lease = self.lease
        hosts = lease.rendezvous.hosts if lease.rendezvous else ""
        self.facts = self.spec.facts(lease.job, position, lease.attempt, self._site.node, hosts)

    def path_for(self, pattern: str) -> str:
        return pattern and os.path.join(self.spec.cwd, complete(pattern, self.facts))

    def prepare(self, position: int) -> list[bytes]:
        """Sets the task's own variables, and returns its arguments."""
        lease, command = self.lease, self.spec.command
        value = str(self.indices.index_at(position))
        self.variables[b"DIBS_INDEX"] = value.encode()
        if lease.lines:
            value = lease.lines[position - lease.first]
            self.variables[b"DIBS_LINE"] = to_bytes(value)
        if self.keeps_room:
            return _KEEP_ROOM
        for name, pattern in self._to_complete.items():
            if text := complete(pattern, self.facts):
                self.variables[to_bytes(name)] = to_bytes(text)
            else:
                self.variables.pop(to_bytes(name), None)
        if position == lease.first and lease.stop > position + 1:
            self._to_complete = {name: one for name, one in self._to_complete.items() if varies_by_task(one)}
        arguments = [to_bytes(fill(word, value) if self.spec.array else word) for word in command]
        return [self._script_file, *arguments[1:]] if self.spec.script else arguments


def _windows_mark(program: bytes) -> str | None:
    """What in its first line keeps the kernel from running a script."""
    if b"/" not in program or not os.path.isfile(program):
        return None
    with suppress(OSError), open(program, "rb") as script:
        first = script.readline(256)
        if first.startswith(b"\xef\xbb\xbf#!"):
            return "a byte order mark before its #!"
        if first.startswith(b"#!") and first.endswith(b"\r\n"):
            return "Windows line ends"
    return None


def explain_spawn_failure(error: OSError, program: bytes, node: str) -> tuple[int, str]:
    """The exit code that a shell would give, and the message."""
    name = printable(os.fsdecode(program))
    if error.errno in (errno.ENOENT, errno.ENOEXEC) and (mark := _windows_mark(program)):
        return 127 if error.errno == errno.ENOENT else 126, f"The script {name} has {mark}. `dos2unix` mends that."
    if error.errno == errno.ENOENT:
        if b"/" in program and os.path.exists(program):
            return (127, f"The interpreter on the #! line of {name} does not exist on node {node}. Check it.")
        if " " in name:
            return 127, f"Command not found: '{name}'. There is no shell; for one, use: sh -c '...'"
        if os.path.isfile(program):
            return 127, f"Command not found: {name}. To run the file in this folder, write ./{name}"
        return (127, f"Command not found on node {node}: {name}. Check its spelling and PATH, or give its full path.")
    fix = {
        errno.EACCES: "It must be a file that you may execute (chmod +x).",
        errno.ENOEXEC: "A script needs a first line such as #!/bin/sh.",
        errno.E2BIG: "Pass the data in a file.",
    }.get(error.errno or 0, "")
    return 126, f"Cannot run {name}: {error.strerror}. {fix}".rstrip()
