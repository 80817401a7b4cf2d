"""Keeps a store and an agent's folder as this version writes them, for tests/live/test_formats.py.

Once for each release: `sudo -u nobody python -m tests.formats.record /tmp/VERSION`, then move that folder here.
As nobody, and with no environment, so that the files say nothing of who made them.
"""

import getpass
import json
import os
import shutil
import signal
import sqlite3
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgspec
import psutil

from dibs.personal import lifecycle
from dibs_agent import identity
from dibs_agent.machine.offer import boot_id
from tests.harness import ROOT, Cluster, is_alive, until

NODE, LATE = "one", "ends-unheard"
HOME = Path("/tmp/dibs-formats")  # Jobs are told of it, so it is the same everywhere.
NO_BOOT = b"00000000-0000-0000-0000-000000000000"


def facts(client):
    """What users can see of a cluster, less what depends on the hour, the machine or the wording."""
    jobs = [client.show(job.id) for job in client.ls(all=True) if job.name != LATE]
    found = {
        "jobs": jobs,
        "environments": [client.environment(job.id) for job in jobs],
        "logs": [client.job(job.id).logs() for job in jobs],
        "queues": [msgspec.structs.replace(queue, jobs=0) for queue in client.queues()],
        "policy": client.policy(),
        "volumes": client.volumes(),
        "tokens": client.tokens(),
        "labels": client.node(NODE).labels,
        "usage": client.usage(queue="vision").rows,
    }
    passing = {"message", "advice", "refusals", "deserved", "used", "waiting", "share", "past_use", "carbon"}
    return json.loads(
        msgspec.json.encode(found), object_hook=lambda fields: {k: v for k, v in fields.items() if k not in passing}
    )


def fill(cluster):
    client = cluster.client

    def sh(script, **options):
        return client.submit(["sh", "-c", script], cwd="/", **options)

    cluster.dibs("cluster", "set", "local", "--intensity", ROOT / "examples/sunny.csv", status=0)
    client.create_queue("lab", cap="cpus=8", max_time="2d")
    client.create_queue("vision", parent="lab", weight=2, default_mem="64M")
    client.policy(placement="pack", lend="10m")
    client.label_node(NODE, labels="rack=r1", resource="fpga=2")
    client.create_token(user="nobody")
    sweep = sh('echo "$DIBS_LINE"; test $DIBS_INDEX != 2', each=["a", "b c", "é"], retries=1, queue="vision")
    ended = [
        sweep,
        sh("echo $TISSUE; echo oops >&2", env={"TISSUE": "left lung"}, volume="cache:1M", disk="1M", on="rack=r1"),
        sh("echo $RANK", tasks=2, cpus=0.5, resource="fpga=1"),
        sh("sleep 60", time="0.1s"),
        sh("true", after=sweep, array="1-9:2%2"),
        sh("true", deadline="1d", time="1m", hold=True),
    ]
    ended[-1].cancel()
    client.wait(ended)
    held = sh("true", hold=True, name="held", priority=3, signal="USR1", grace="1m", array="1-1000")
    sh("true", after_any=held, tasks=2, min_tasks=1)
    return sh("trap 'echo after; exit 7' USR1; echo $$; while :; do sleep 0.1; done", name=LATE)


def keep(home, target):
    shutil.copytree(f"{home.folder}/agent", target / "agent", ignore=shutil.ignore_patterns("socket", "*.log"))
    with closing(sqlite3.connect(home.store, isolation_level=None)) as db:
        db.execute("DELETE FROM meta WHERE key IN ('port', 'certificate')")
        db.execute("VACUUM INTO ?", (f"{target}/store.db",))
    for path in filter(Path.is_file, target.rglob("*")):
        path.write_bytes(path.read_bytes().replace(boot_id().encode(), NO_BOOT))


def main(target):
    assert getpass.getuser() == "nobody", __doc__
    os.environ.clear()
    os.environ["PATH"] = os.defpath
    with ExitStack() as stack:
        HOME.mkdir()
        stack.callback(shutil.rmtree, HOME)
        cluster = Cluster(HOME)
        cluster.home.create()
        (agent := Path(cluster.home.agent_folder(None))).mkdir()
        identity.load(agent, NODE)
        try:
            task = int(until(fill(cluster.up()).logs))
            seen, processes = facts(cluster.client), cluster.process("agent").children(recursive=True)
        finally:
            lifecycle.stop(cluster.home)
        # Its end is then in the journal alone.
        sizes = sum(path.stat().st_size for path in agent.glob("shepherds/*/0"))
        os.kill(task, signal.SIGUSR1)
        until(lambda: sum(path.stat().st_size for path in agent.glob("shepherds/*/0")) > sizes)
        keep(cluster.home, target)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        until(lambda: not any(is_alive(process.pid) for process in processes))
    (target / "facts.json").write_text(json.dumps(seen, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
