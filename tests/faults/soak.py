"""`make soak`: real processes and real faults, for at most ten minutes. It needs root.

A coordinator and three agents, each in a network namespace of its own, run 50,000 tasks of two users. Each task
appends a line. Meanwhile the scheduler, Ray, agents and shepherds are killed, and links are cut.
"""

import os
import random
import socket
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil

from dibs.personal import lifecycle
from dibs_agent.cells.discovery import own_cgroups
from tests.harness import lines, until
from tests.live.site import Site

TASKS, JOBS, NODES = 50_000, 100, ("n1", "n2", "n3")
FAULT_SECONDS, MOST_SECONDS = 360, 570
HEAD = "10.99.0.1"


def ip(words, within=()):
    subprocess.run([*within, "ip", *words.split()], check=True)


def add_host(name, address):
    """Returns a process that holds its namespace, and the words that run a command there."""
    holder = subprocess.Popen(["unshare", "--net", "sleep", str(2 * MOST_SECONDS)])
    until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
    within = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    ip(f"link add {name} master switch up type veth peer eth0 netns {holder.pid}")
    for words in ("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up"):
        ip(words, within)
    return holder, within


def cells():
    return {path for folder in own_cgroups().values() for path in Path(folder).glob("dibs-*")}


class Soak:
    def __init__(self, site, hosts, chance):
        self.site, self.hosts, self.chance = site, hosts, chance
        self.faults, self.mend_at, self.memory, self.jobs = Counter(), {}, [], []

    def start_agent(self, name):
        self.site.start_agent(name, wrapper=self.hosts[name][1], wait=False)

    def shepherds(self):
        found = []
        for process in psutil.process_iter(["cmdline"]):
            with suppress(psutil.Error):
                is_ours = "dibs_agent.shepherd" in (process.info["cmdline"] or ()) and any(
                    file.path.startswith(f"{self.site.folder}/") and "/shepherds/" in file.path
                    for file in process.open_files()
                )
                found += [process] * is_ours
        return found

    def break_something(self, spare_the_measured):
        """Only a process that lives on can show whether its memory grows."""
        site, name = self.site, self.chance.choice(NODES[spare_the_measured:])
        fault = self.chance.choice(
            ["scheduler", "ray", "coordinator"] * 2 * (not spare_the_measured) + ["agent", "shepherd", "link"] * 3
        )
        health, head = lifecycle.health(site.home), psutil.Process(site.services["head"].pid)
        if fault == "link":
            ip(f"link set {name} down")
            self.mend_at[name] = time.monotonic() + self.chance.choice(
                [1, 1, 1, 3, 3, 5, 50]
            )  # 50 outlasts the heartbeats.
            victims = []
        elif fault == "agent":
            victims = [psutil.Process(site.services[name].pid)]
        elif fault == "shepherd":
            victims = self.chance.sample(found := self.shepherds(), min(1, len(found)))
        elif not health:
            return
        else:
            ray = [one for one in head.children() if one.name() == self.chance.choice(["raylet", "gcs_server"])]
            victims = {"scheduler": [psutil.Process(health.pid)], "ray": ray, "coordinator": [head]}[fault]
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        self.faults[fault] += bool(victims) or fault == "link"

    def mend(self, everything=False):
        """As systemd, and whoever plugs cables back in, would."""
        for name, at in list(self.mend_at.items()):
            if everything or time.monotonic() > at:
                ip(f"link set {name} up")
                del self.mend_at[name]
        for name, service in list(self.site.services.items()):
            if service.poll() is not None:
                assert service.returncode == -9, self.site.log(name)
                self.site.start_coordinator() if name == "head" else self.start_agent(name)

    def submit_what_is_due(self, part):
        while len(self.jobs) < JOBS * min(1, part):
            script = f"sleep 0.0{self.chance.randrange(6)}; echo $DIBS_JOB_ID.$DIBS_INDEX >> ran-$(id -un)"
            user, array = ("ann", "bob")[len(self.jobs) % 2], f"0-{TASKS // JOBS - 1}"
            self.jobs.append(self.site.sh(user, script, array=array, cpus=0.5))

    def measure(self):
        with suppress(psutil.Error, AttributeError):
            pids = lifecycle.health(self.site.home).pid, self.site.services[NODES[0]].pid
            self.memory.append([psutil.Process(pid).memory_info().rss >> 20 for pid in pids])

    def run(self):
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < FAULT_SECONDS:
            self.submit_what_is_due(1.2 * elapsed / FAULT_SECONDS + 0.02)
            self.measure()
            self.break_something(elapsed > FAULT_SECONDS / 2)
            time.sleep(self.chance.uniform(0.5, 4))
            self.mend()
        self.mend(everything=True)
        self.submit_what_is_due(1)
        with suppress(TimeoutError):
            self.site.admin.wait(self.jobs, began + MOST_SECONDS - time.monotonic())
        self.seconds = time.monotonic() - began

    def counts(self):
        site = self.site
        written = Counter(line for path in site.work.glob("ran-*") for line in lines(path))
        site.admin.backup(site.folder / "copy")
        with closing(sqlite3.connect(site.folder / "copy")) as db:
            rows = db.execute(
                "SELECT job || '.' || position, state, reason, message FROM attempts WHERE final"
            ).fetchall()
        failed = [row for row in rows if row[1] != "succeeded"]
        print(f"In {self.seconds:.0f} s, {len(rows) - len(failed):,} succeeded and {len(failed)} failed.", self.faults)
        return {
            "without a final state": TASKS - len({task for task, *_ in rows}),
            "run twice": sum(count > 1 for count in written.values()),
            "succeeded without a line": sum(state == "succeeded" and task not in written for task, state, *_ in rows),
            "failed, but not for a killed shepherd": sum("Its shepherd on node" not in row[3] for row in failed),
            "failures beyond the shepherds killed": max(0, len(failed) - self.faults["shepherd"]),
            "room still held": sum(node.tasks + node.cpus_requested for node in site.admin.nodes()),
        }


def main(seed):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    for words in ("link set lo up", "link add switch up type bridge", "address add 10.99.0.254/24 dev switch"):
        ip(words)
    hosts = {name: add_host(name, f"10.99.0.{number}") for number, name in enumerate(("head", *NODES), 1)}
    before = cells()
    try:
        with closing(Site(listen=HEAD, wrapper=hosts["head"][1])) as site:
            soak = Soak(site, hosts, random.Random(seed))
            for name in NODES:
                site.start_agent(name, wrapper=hosts[name][1])
            try:
                soak.run()
            finally:
                soak.mend(everything=True)
            counts = soak.counts()
            for name in NODES:
                site.stop(name)
            time.sleep(1)
            counts["processes left"] = len(soak.shepherds())
            counts["cgroups left"] = len(cells() - before)
    finally:
        for holder, _ in hosts.values():
            holder.kill()
    quarter = len(soak.memory) // 4
    for number, name in enumerate(("scheduler", "agent")):
        peaks = [max(row[number] for row in soak.memory[at * quarter : (at + 1) * quarter]) for at in range(4)]
        print(f"Peak MiB of the {name} in each quarter: {peaks}")
        counts[f"the {name} grew"] = peaks[3] > 1.05 * peaks[2]
    print(counts)
    return any(counts.values())


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 0))
