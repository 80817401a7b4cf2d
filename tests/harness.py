"""A real personal cluster in a folder of its own, driven as a user drives it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

import dibs
from dibs.personal import lifecycle, locks
from dibs.personal.home import Home

DIBS = [sys.executable, "-m", "dibs"]
ROOT = Path(__file__).parent.parent
# Set inside the emulated test machine, where everything takes many times as long.
SLOWNESS = int(os.environ.get("DIBS_TEST_SLOWNESS", 1))
CPUS = sorted(os.sched_getaffinity(0))[:2]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds * SLOWNESS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02 * SLOWNESS)
    return result


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def gated(gate, before="", after=""):
    """A command that goes on until the file `gate` exists."""
    return ["sh", "-c", f"{before}\nwhile [ ! -e '{gate}' ]; do sleep 0.05; done\n{after}"]


class Cluster:
    def __init__(self, path, wrapper=()):
        self.home, self.client = Home(path), dibs.Client(home=path)
        self.env = {k: v for k, v in os.environ.items() if k != "DIBS_URL"} | {"DIBS_HOME": str(path)}
        self.wrapper = ["taskset", "-c", ",".join(map(str, CPUS)), *wrapper]

    def up(self, *words):
        if SLOWNESS > 1:
            self.stand_in = subprocess.Popen(
                [sys.executable, "-m", "tests.vm.without_ray", "coordinator"], env=self.env, cwd=ROOT
            )
            self.process("scheduler")
        subprocess.run([*self.wrapper, *DIBS, "up", *words], env=self.env, check=True, capture_output=True)
        return self

    def down(self):
        self.dibs("down", "--force", status=0)

    def dibs(self, *words, status=None, env=None, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("text", True)
        words = [word if isinstance(word, bytes) else str(word) for word in words]
        done = subprocess.run([*DIBS, *words], env=self.env | (env or {}), capture_output=True, **options)
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def spawn(self, *words, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True} | options
        return subprocess.Popen([*DIBS, *map(str, words)], env=self.env, **options)

    def json(self, *words):
        return json.loads(self.dibs(*words, "--json", status=0).stdout)

    def running(self, command, **options):
        job = self.client.submit(command, **options)
        until(lambda: job.show().state == "running")
        return job

    def process(self, name):
        if name == "scheduler":
            return psutil.Process(until(lambda: lifecycle.health(self.home)).pid)
        return psutil.Process(until(lambda: locks.holder(self.home.lock(name))))

    def kill(self, what):
        """kill -9, as a crash would."""
        if what in ("scheduler", "agent", "keeper", "coordinator"):
            victims = [self.process(what)]
        elif what == "ray":
            self.process("scheduler")
            victims = self.process("coordinator").children(recursive=True)
        elif what == "services":
            victims = [self.process(name) for name in ("keeper", "agent", "coordinator", "scheduler")]
        else:
            victims = [child for child in self.process("coordinator").children() if child.name() == what]
        assert victims
        for victim in victims:
            if is_alive(victim.pid):
                os.kill(victim.pid, signal.SIGKILL)
        until(lambda: not any(is_alive(victim.pid) for victim in victims))

    def clear(self):
        if jobs := self.client.ls():
            self.client.cancel(jobs)
            self.client.wait(jobs, timeout=60 * SLOWNESS)
