"""The core's CPU time per placement at 5,000 nodes. docs/performance.md has the method.

KUBE_PEER may hold a command that prints kube-scheduler's figures as JSON; it is then run for comparison.
"""

import gc
import json
import os
import random
import shlex
import statistics
import subprocess
import sys
import time

from dibs_coordinator.core import events, scheduler
from dibs_coordinator.core.admission import Admitter
from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.core.model import Node
from dibs_shared import link
from dibs_shared.settings import QueueSpec
from dibs_shared.spec import make_spec

SHAPES = [{"cpus": cpus, "mem": f"{mem}G"} for cpus, mem in ((0.5, 1), (1, 2), (2, 8), (4, 16))]


class Bench:
    def __init__(self, hardware=None):
        self.cluster, self.now, self.ids, self.chance = Cluster(), 0.0, 0, random.Random(0)
        self.handle(events.QueuesChanged([QueueSpec(f"q{number}") for number in range(10)]))
        hardware = hardware or link.Hardware(tuple(range(32)), 128 << 30, 0, "none")
        for number in range(5000):
            self.handle(events.NodeConnected(Node(f"n{number}", "", "", hardware)))
        self.decide()

    def handle(self, event):
        scheduler.handle(self.cluster, event, self.now)

    def specs(self, count, options):
        """From 100 users in 10 queues."""
        users = [self.chance.randrange(100) for _ in range(count)]
        return [
            (f"u{u}", make_spec({"command": ["x"], "queue": f"q{u % 10}"} | options(n))) for n, u in enumerate(users)
        ]

    def submit(self, specs):
        admitter, first, self.ids = Admitter(self.cluster), self.ids, self.ids + len(specs)
        jobs = [admitter.admit(id, spec, user, True, self.now) for id, (user, spec) in enumerate(specs, first + 1)]
        self.handle(events.Submitted(jobs, {}))
        return self.decide()

    def decide(self):
        """Returns the number of tasks bound."""
        bound = len(scheduler.decide(self.cluster, self.now).binds)
        while self.cluster.round_due:
            self.now += 0.01
            bound += len(scheduler.decide(self.cluster, self.now).binds)
        return bound

    def end(self, leases, cause=None):
        for lease in leases:
            reports = [link.Started(lease.id, lease.first, 0), link.Ended(lease.id, lease.first, 60, 0, cause)]
            self.handle(events.NodeReported(self.cluster.slot_of(lease).slot.node, link.Reports(0, None, reports)))
        return self.decide()

    def leaving(self):
        return [self.cluster.slots[id].first for id in self.cluster.leaving]

    def fill(self):
        self.submit(self.specs(400, lambda n: SHAPES[3] | {"array": "1-100", "time": f"{n % 9 + 1}h"}))
        assert not self.cluster.nodes.free["cpus"].any()


def microseconds_each(action, expected=None):
    gc.collect()
    gc.freeze()
    began = time.process_time()
    placed = action()
    assert placed == (expected or placed) > 0
    return 1e6 * (time.process_time() - began) / placed


def batch(count, tasks, options, hardware=None):
    bench = Bench(hardware)
    specs = bench.specs(count, options)
    return microseconds_each(lambda: bench.submit(specs), tasks)


def separate():
    return batch(10_000, 10_000, lambda n: SHAPES[n % 4])


def separate_on_256_threads():
    cores = [(cpu, cpu + 128) for cpu in range(128)]
    numa = tuple(link.NumaNode(id, tuple(cores[32 * id : 32 * id + 32]), 256 << 30) for id in range(4))
    return batch(10_000, 10_000, lambda n: SHAPES[n % 4], link.Hardware(tuple(range(256)), 1 << 40, 0, "", numa=numa))


def separate_with_gpus():
    gpus = tuple(link.Gpu(str(number)) for number in range(8))
    hardware = link.Hardware(tuple(range(32)), 128 << 30, 0, "none", gpus)
    return batch(10_000, 10_000, lambda n: SHAPES[n % 4] | {"gpus": (0.25, 0.5, 1, 2)[n % 4]}, hardware)


def arrays_and_gangs():
    return batch(500, 100_000, lambda n: SHAPES[n % 3] | ({"tasks": 200} if n % 2 else {"array": "1-200"}))


def different_shapes():
    return batch(10_000, 10_000, lambda n: {"cpus": 1 + n % 4, "mem": f"{1024 + n}M"})


def full(waiting):
    bench = Bench()
    bench.fill()
    bench.submit(bench.specs(waiting, lambda n: SHAPES[n % 4]))
    while bench.cluster.leaving:  # Queues that were below their due have evicted some.
        bench.now += 1
        bench.end(bench.leaving(), "evicted")
    ending = bench.chance.sample(list(bench.cluster.leases.values()), 300)

    def end_one_by_one():
        placed = 0
        for lease in ending:
            bench.now += 0.01
            placed += bench.end([lease] * bool(lease.size))
        assert placed >= len(ending) / 2
        return len(ending)

    return microseconds_each(end_one_by_one)


def full_100000_waiting():
    return full(100_000)


def full_1000_waiting():
    return full(1000)


def preempting_gang():
    bench = Bench()
    bench.fill()
    specs = bench.specs(1, lambda n: {"tasks": 512, "cpus": 8, "mem": "16G", "priority": 1, "queue": "q0"})
    bench.now += 60

    def preempt():
        assert bench.submit(specs) == 0
        return bench.end(bench.leaving(), "evicted") and 512

    return microseconds_each(preempt)


def peer_microseconds():
    if not (command := os.environ.get("KUBE_PEER")):
        return None
    figures = json.loads(subprocess.check_output(shlex.split(command)))
    print("kube-scheduler:", figures)
    return 1000 * figures["cpu_ms_per_pod"]["scheduler"]


def main():
    peer = peer_microseconds()
    measures = separate, separate_on_256_threads, separate_with_gpus, arrays_and_gangs, different_shapes
    for measure in (*measures, full_100000_waiting, full_1000_waiting, preempting_gang):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            cost = statistics.median(measure() for _ in range(3))
            print(
                f"{measure.__name__}: {cost:.1f} us" + (f", 1/{peer / cost:.1f} of the peer" if peer else ""),
                flush=True,
            )


if __name__ == "__main__":
    main()
