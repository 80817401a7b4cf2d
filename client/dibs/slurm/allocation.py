"""What a running job has, and which part of it a step gets. Steps keep out of each other's way by file locks."""

import fcntl
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from dibs.slurm.layout import ceiling, gpus_on_node, named_nodes, share
from dibs.slurm.parsing import Refusal, Values
from dibs_shared import memfile

# Each byte of the lock file stands for one thing: the count of steps, the turn to claim, or a CPU or GPU of a node.
_COUNT, _TURN, _BYTES_PER_KIND = 0, 1, 1 << 20
_RETRY_SECONDS = 0.02


class Part(NamedTuple):
    """Of a step, on one node."""

    node: int  # Its place among the job's.
    ranks: list[int]
    cards: list[int] | None


class Allocation:
    def __init__(self) -> None:
        own = os.environ
        self.job, self.node = own["DIBS_JOB_ID"], own["DIBS_NODE"]
        self.hosts = own.get("DIBS_HOSTS", self.node).split(",")
        self._cpus = max(1, int(float(own["DIBS_CPUS"])))
        self._gpus = len(list(filter(None, own.get("CUDA_VISIBLE_DEVICES", "").split(","))))
        # A step inside a step shares that one's part, so it takes no locks of the job's.
        path = None if "SLURM_STEP_ID" in own else own.get("DIBS_LOCK_FILE")
        self._file = os.open(path, os.O_RDWR) if path else memfile.create(b"steps")

    def next_step(self) -> int:
        attempt = f"{self.job} {os.environ['DIBS_INDEX']} {os.environ['DIBS_ATTEMPT']}".encode()
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _COUNT)
        counted, _, count = os.pread(self._file, 200, 0).rpartition(b":")
        step = int(count) if counted == attempt else 0
        os.pwrite(self._file, (b"%s:%d" % (attempt, step + 1)).ljust(100), 0)
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _COUNT)
        return step

    def claim(self, given: Values, on_wait: Callable[[], None]) -> list[Part]:
        """Returns once there is room, which is then this process's until it exits."""
        usable, counts = self._shape(given)
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _TURN)
        if not (places := self._try(given, usable, counts)):
            on_wait()
            while not (places := self._try(given, usable, counts)):
                time.sleep(_RETRY_SECONDS)
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _TURN)
        if given.get("distribution", "").startswith("cyclic"):
            order = sorted((turn, place) for place, count in enumerate(counts) for turn in range(count))
        else:
            order = [(turn, place) for place, count in enumerate(counts) for turn in range(count)]
        ranks = [list[int]() for _ in counts]
        for rank, (_, place) in enumerate(order):
            ranks[place].append(rank)
        return [Part(node, ranks[place], cards) for place, (node, cards) in enumerate(places)]

    def _shape(self, given: Values) -> tuple[list[int], list[int]]:
        """The nodes that it may use, and the count of tasks for each that it will."""
        named = named_nodes(given)
        if strangers := set(named) - set(self.hosts):
            raise self._too_much(f"node {min(strangers)} is not one of the job's")
        usable = [
            node
            for node, host in enumerate(self.hosts)
            if node >= given.get("relative", 0)
            and host not in given.get("exclude", ())
            and (host in named or not named)
        ]
        tasks, per_node = given.get("ntasks"), given.get("ntasks-per-node")
        least, most = given.get("nodes", (1, ceiling(tasks, per_node) if tasks and per_node else len(usable)))
        nodes = min(most, len(usable), tasks or most)
        if len(usable) < least:
            raise self._too_much(f"it asks for {least} of the job's nodes, and may use {len(usable)}")
        counts = share(tasks or nodes * (per_node or 1), nodes)
        cpus, gpus = self._needs(given, counts[0], nodes)
        if cpus > self._cpus:
            raise self._too_much(f"More processors requested than permitted: {cpus} on a node, of {self._cpus}")
        if gpus > self._gpus:
            raise self._too_much(f"it asks for {gpus} GPUs on a node, of {self._gpus}")
        return usable, counts

    def _needs(self, given: Values, tasks: int, nodes: int) -> tuple[int, int]:
        gpus = gpus_on_node(given, tasks, nodes)[1]
        cpus = given.get("cpus-per-task", 1) * (1 if "overcommit" in given else tasks)
        return max(cpus, self._cpus * ("whole" in given), gpus * given.get("cpus-per-gpu", 0)), gpus

    def _too_much(self, why: str) -> Refusal:
        return Refusal(f"Unable to create step for job {os.environ['SLURM_JOB_ID']}: {why}.")

    def _try(self, given: Values, usable: list[int], counts: list[int]) -> list[tuple[int, list[int] | None]]:
        places: list[tuple[int, list[int] | None]] = []
        for node in usable:
            cpus, gpus = self._needs(given, counts[len(places)], len(counts))
            first = _BYTES_PER_KIND * (1 + 2 * node)
            cards = list(range(gpus)) if "overlap" in given else self._lock(first + _BYTES_PER_KIND, self._gpus, gpus)
            if len(cards) == gpus and ("overlap" in given or len(self._lock(first, self._cpus, cpus)) == cpus):
                places.append((node, cards if gpus or given.get("gres") == {} else None))
                if len(places) == len(counts):
                    return places
            else:
                fcntl.lockf(self._file, fcntl.LOCK_UN, 2 * _BYTES_PER_KIND, first)
        fcntl.lockf(self._file, fcntl.LOCK_UN, 0, _BYTES_PER_KIND)
        return []

    def _lock(self, first: int, among: int, wanted: int) -> list[int]:
        locked: list[int] = []
        for unit in range(among):
            if len(locked) == wanted:
                break
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, first + unit)
            except (BlockingIOError, PermissionError):
                continue
            locked.append(unit)
        return locked
