"""The schedulers that are measured, each with two one-CPU slots, behind one small interface."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import dibs

DIBS = str(Path(sys.executable).with_name("dibs"))


def until(ready, pause=0.002):
    deadline = time.monotonic() + 600
    while not ready():
        if time.monotonic() > deadline:
            raise TimeoutError(ready)
        time.sleep(pause)


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def cpu_seconds(process):
    """To the nanosecond: ticks would round a little use by many processes down to none."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


class Dibs:
    def __init__(self, folder):
        os.environ["DIBS_HOME"] = str(folder)
        run(DIBS, "up")
        self.client, self.jobs = dibs.Client(), []

    def submit(self, command, output=None):
        self.jobs.append(self.client.submit(command, output=output))

    def submit_array(self, command, count):
        self.jobs.append(self.client.submit(command, array=f"1-{count}"))

    def submit_many(self, commands):
        self.jobs += self.client.submit_many({"command": command} for command in commands)

    def drain(self):
        assert all(job.state == "succeeded" for job in self.client.wait(self.jobs))
        self.jobs = []

    def close(self):
        run(DIBS, "down", "--force")


class HyperQueue:
    """Through its Python package, with no journal, no limits, and output discarded unless asked for."""

    SERVER = (
        "import sys, time, hyperqueue.cluster as hq\n"
        "cluster = hq.LocalCluster(sys.argv[1], hq.WorkerConfig(cores=2))\n"
        "print(flush=True)\n"
        "time.sleep(86400)"
    )

    def __init__(self, folder):
        import hyperqueue

        server = [sys.executable, "-c", self.SERVER, folder]
        self.server = subprocess.Popen(server, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.server.stdout.readline()
        self.new_job, self.client, self.jobs = hyperqueue.Job, hyperqueue.Client(folder), []

    def submit(self, command, output=None, count=1):
        job = self.new_job()
        for _ in range(count):
            job.program(command, stdout=output and str(output), stderr=None)
        self.jobs.append(self.client.submit(job).id)

    def submit_array(self, command, count):
        self.submit(command, count=count)

    def submit_many(self, commands):
        for command in commands:
            self.submit(command)

    def drain(self):
        # Its own wait looks once a second; an exception from the callback cuts that to one look.
        def look(jobs):
            assert not any(job["failed"] for job in jobs.values())
            if not all(job["completed"] for job in jobs.values()):
                raise InterruptedError

        def ended(ids):
            with contextlib.suppress(InterruptedError):
                self.client.connection.wait_for_jobs(ids, look)
                return True

        until(lambda: ended(self.jobs[-1:]), 0.01)
        until(lambda: ended(self.jobs), 0.01)
        self.jobs = []

    def close(self):
        self.server.kill()
        self.server.wait()


class Slurm:
    """Tuned for throughput, with no cgroups. It needs a network namespace of its own."""

    def __init__(self, folder, nodes=(), more="PartitionName=all Nodes=ALL Default=YES\n", accounting=False):
        """`more` ends slurm.conf. `accounting` needs slurmdbd and MariaDB."""
        host = socket.gethostname().partition(".")[0]
        nodes = nodes or [host]
        folder.chmod(0o755)
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "slurm.conf").write_text(
            f"ClusterName=bench\nSlurmctldHost={host}(127.0.0.1)\nAuthInfo=socket={folder}/munge,cred_expire=10\n"
            f"StateSaveLocation={folder}/state\nSlurmdSpoolDir={folder}/spool-%n\nMailProg=/bin/true\n"
            f"SlurmctldPidFile={folder}/ctld.pid\nSlurmdPidFile={folder}/%n.pid\nProctrackType=proctrack/pgid\n"
            "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nSchedulerType=sched/builtin\n"
            "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0\nEpilog=/bin/true\n"
            "SlurmdParameters=config_overrides\n"
            + "".join(
                f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=2 RealMemory=4096\n"
                for port, name in enumerate(nodes, 7001)
            )
            + f"AccountingStorageType=accounting_storage/slurmdbd\nAccountingStoragePass={folder}/munge\n" * accounting
            + more
        )
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        munge = ["munged", "-F", "-f", f"--key-file={folder}/key", f"--socket={folder}/munge"]
        munge += [f"--pid-file={folder}/munge.pid", f"--seed-file={folder}/munge.seed"]
        self.daemons = []
        self._start(*munge)
        if accounting:
            self._start_accounting(folder)
        self._start("slurmctld", "-D")
        for name in nodes:
            self._start("slurmd", "-D", "-N", name)
        until(lambda: set(run("sinfo", "-ho", "%T").split()) == {"idle"}, 0.2)

    def _start(self, *command, port=None):
        self.daemons.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        time.sleep(1)
        until(lambda: not port or f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text(), 0.1)

    def _start_accounting(self, folder):
        database = ["--no-defaults", "--user=root", f"--datadir={folder}/db", "--innodb-flush-log-at-trx-commit=0"]
        run("mariadb-install-db", *database, "--skip-test-db")
        database += [f"--socket={folder}/db.sock", "--bind-address=127.0.0.1", "--skip-grant-tables"]
        self._start("mariadbd", *database, port=3306)
        (folder / "slurmdbd.conf").touch(0o600)
        (folder / "slurmdbd.conf").write_text(
            f"AuthInfo=socket={folder}/munge\nDbdHost=localhost\nPidFile={folder}/dbd.pid\nSlurmUser=root\n"
            "StorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\nStorageUser=root\n"
        )
        self._start("slurmdbd", "-D", port=6819)

    def submit_array(self, command, count):
        run("sbatch", f"--array=1-{count}", "-o", os.devnull, "--wrap", " ".join(["exec", *command]))

    def drain(self):
        until(lambda: not run("squeue", "-h"), 0.2)
        assert not run("squeue", "-h", "-t", "FAILED,NODE_FAIL")

    def close(self):
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()
