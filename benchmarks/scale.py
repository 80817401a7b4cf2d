"""A real coordinator with thousands of stand-in agents. docs/performance.md has the method.

Name measurements on the command line to run only those. KUBE_PEER is as for placement.py.
"""

import json
import multiprocessing
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import stand_ins
from peers import DIBS, cpu_seconds, timed, until

import dibs
from dibs.personal import lifecycle
from dibs.personal.home import Home

SHAPES = [{"cpus": cpus, "mem": f"{mem}G"} for cpus, mem in ((0.5, 1), (1, 2), (2, 8), (4, 16))]


class Head:
    def __init__(self, folder):
        self.home, self.client = Home(folder), dibs.Client(home=folder)

    def start(self):
        env = os.environ | {"DIBS_HOME": self.home.path}
        self.process = subprocess.Popen([DIBS, "coordinator", "--listen", "127.0.0.1"], env=env)
        until(lambda: lifecycle.health(self.home), 0.01)
        self.client.ls(limit=50)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def tree(self):
        top = psutil.Process(self.process.pid)
        return [top, *top.children(recursive=True)]

    def submit_ms(self):
        def one():
            time.sleep(0.05)
            return 1000 * timed(lambda: self.client.submit(["true"], cpus=0.5))

        times = sorted(one() for _ in range(201))
        return times[100], times[190]


@contextmanager
def head():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        (started := Head(folder)).start()
        try:
            yield started
        finally:
            started.stop()


@contextmanager
def fleet(head, count, cpus):
    """Yields a function that gives the stand-ins' counts."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(
        target=stand_ins.main, args=(theirs, head.client.create_token(node=""), count, cpus)
    )
    process.start()

    def tally():
        ours.send(None)
        return ours.recv()

    try:
        until(lambda: tally()["connected"] == count, 0.2)
        yield tally
    finally:
        process.kill()
        process.join()


def binds():
    def rates(held):
        with head() as coordinator, fleet(coordinator, 5000, 32) as tally:
            client = coordinator.client
            specs = client.specs({"command": ["true", n], "hold": held} | SHAPES[n % 4] for n in range(10_000))
            jobs = client.submit_specs(specs) if held else []
            time.sleep(2)
            began = time.monotonic()
            client.release(jobs) if held else client.submit_specs(specs)
            until(lambda: tally()["binds"] == 10_000, 0.1)
            return 10_000 / (tally()["last_bind_at"] - began)

    peer = None
    if command := os.environ.get("KUBE_PEER"):
        peer = json.loads(subprocess.check_output(shlex.split(command)))
        print("kube-scheduler:", peer)
    for work, held in (("from the release of stored jobs", True), ("from the submission", False)):
        rate = statistics.median(rates(held) for _ in range(3))
        ratio = f", {rate / peer['pods_bound_per_s']:.1f} times the peer" if peer else ""
        print(f"10,000 binds on 5,000 nodes, {work}: {rate:,.0f}/s{ratio}", flush=True)


def ten_thousand():
    with head() as coordinator, fleet(coordinator, 1, 256):
        idle = coordinator.submit_ms()
    with head() as coordinator, fleet(coordinator, 10_000, 64) as tally:
        client = coordinator.client
        client.submit_many(
            {"command": ["x"], "array": "1-80", "cpus": 7, "mem": "16G", "retries": 1} for _ in range(1000)
        )
        until(lambda: tally()["binds"] == 80_000, 0.5)
        time.sleep(15)
        tree, before = coordinator.tree(), tally()["measurements"]
        used = -sum(map(cpu_seconds, tree))
        seconds = timed(lambda: time.sleep(60))
        used, reports = used + sum(map(cpu_seconds, tree)), tally()["measurements"] - before
        memory = [sum(getattr(one.memory_full_info(), kind) for one in tree) >> 20 for kind in ("pss", "rss")]
        print(f"10,000 nodes, 80,000 tasks, usage every {tally()['interval']} s ({reports / seconds:,.0f} reports/s):")
        print(f"  {used / seconds:.1%} of a CPU, {memory[0]:,} MiB PSS, {memory[1]:,} MiB as the sum of RSS")
        for name, busy, alone in zip(("median", "95th percentile"), coordinator.submit_ms(), idle, strict=True):
            print(f"  a submission, {name}: {busy:.2f} ms; with one idle node {alone:.2f} ms; ratio {busy / alone:.2f}")
        for verb in ("ls", "nodes", "top", "node show n7"):
            command = [DIBS, *verb.split()]
            run = lambda: subprocess.run(command, env={"DIBS_HOME": coordinator.home.path}, stdout=-3, check=True)  # noqa: B023, E731
            print(f"  dibs {verb}: {timed(run):.2f} s", flush=True)

        before = tally()
        coordinator.stop()
        until(lambda: not tally()["connected"], 0.2)
        seconds = timed(lambda: (coordinator.start(), until(lambda: tally()["connected"] == 10_000, 0.2)))
        time.sleep(5)
        after, jobs = tally(), client.ls(all=True)
        lost = sum(node.state != "up" for node in client.nodes())
        not_running = after["tasks"] - sum(job.counts["running"] for job in jobs)
        print(
            f"All reconnected {seconds:.1f} s after the restart began. Nodes not up: {lost}. Tasks bound again: ",
            end="",
        )
        print(f"{after['binds'] - before['binds']}. Evicted: {after['Evict']}. No longer running: {not_running}.")


def restart():
    with head() as empty, head() as full:
        for number in range(11):
            jobs = ({"command": ["true", n], "name": str(number)} | SHAPES[n % 4] for n in range(100_000))
            full.client.submit_many(jobs)
            if number < 10:
                full.client.cancel(name=str(number))
        size = sum(path.stat().st_size for path in Path(full.home.folder).glob("store.db*"))
        times = [[(one.stop(), timed(one.start))[1] for one in (full, empty)] for _ in range(5)]
        ours, bare = map(statistics.median, zip(*times, strict=True))
        print(f"Start with 1,000,000 ended and 100,000 waiting jobs ({size >> 20} MiB): {ours:.2f} s", end="")
        print(f"; empty {bare:.2f} s; ratio {ours / bare:.2f}")


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for measure in (binds, ten_thousand, restart):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure()
