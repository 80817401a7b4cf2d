"""Every kind of request at three sizes, and odd shapes of work. docs/performance.md has the method.

Name measurements or sizes on the command line to run only those.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import scale
from peers import DIBS, Dibs, timed, until
from scale import SHAPES, Head, fleet
from scripting import write_a_year

import dibs
from dibs_coordinator.service.schema import MIGRATIONS
from dibs_coordinator.service.store import STORE_NAME
from dibs_shared.api import MAX_JOBS_PER_REQUEST

SIZES = 10, 10_000, 1_000_000
NODES = 2000
TRUE = {"command": ["true"]}


def knock(home, longest):
    """Another user, who asks for little all the time."""
    client = dibs.Client(home=home)
    while True:
        longest.value = max(timed(client.me), longest.value)
        time.sleep(0.01)


@contextmanager
def stopwatch(home, heading):
    """Yields a function that times some work, and prints that with the longest that another user waited."""
    longest = multiprocessing.Value("d", lock=False)
    (other := multiprocessing.Process(target=knock, args=(home, longest))).start()
    until(lambda: longest.value)
    print(f"\n{heading:60} {'takes':>9} {'others wait':>12}")

    def measure(work, action):
        longest.value, results = 0, []
        seconds = timed(lambda: results.append(action()))
        time.sleep(0.02)
        print(f"  {work:58} {1000 * seconds:6,.0f} ms {1000 * longest.value:9,.0f} ms", flush=True)
        return results[0]

    try:
        yield measure
    finally:
        other.kill()
        other.join()


def command(home, *words):
    env = os.environ | {"DIBS_HOME": str(home)}
    subprocess.run([DIBS, *map(str, words)], env=env, stdout=subprocess.DEVNULL, check=True)


def at_each_size(sizes, measures):
    for ended in sizes:
        count = min(ended, MAX_JOBS_PER_REQUEST)
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            (head := Head(folder)).home.create()
            write_a_year(Path(head.home.folder, STORE_NAME), ended, len(MIGRATIONS))
            head.start()
            try:
                with fleet(head, 1, 32), stopwatch(folder, f"{ended:,} ended jobs; N = {count:,}") as measure:
                    head.client.submit(["true"], cpus=30)  # Its stand-in never ends it, so larger jobs wait.
                    for one in measures:
                        one(head, measure, count)
            finally:
                head.stop()


def looking(head, measure, count):
    client, cli = head.client, partial(command, head.home.path)
    jobs = client.submit_many(TRUE | SHAPES[n % 4] | {"name": "many", "cpus": 4} for n in range(count))
    last = jobs[-1].id
    for words in ("ls", "ls --all", "ls --all --name job7", "ls --all --user user7", "ls --queue default", "top"):
        measure(f"dibs {words}", partial(cli, *words.split()))
    for verb in ("show", "why"):
        measure(f"dibs {verb} ID", partial(cli, verb, last))
    measure("dibs submit --dry-run", partial(cli, "submit", "--dry-run", "--cpus", 4, "true"))
    measure("dibs ls --json", partial(cli, "ls", "--json"))
    for words in ("squeue", "squeue -u nobody", "sacct", "sacct -S 2000-01-01 -u root", "sacct -j 7"):
        measure(words, partial(cli, "slurm", *words.split()))
    assert len(measure("ls(all=True)", partial(client.ls, all=True))) == last
    measure("dibs backup", partial(cli, "backup", Path(head.home.path, "backup")))
    for route in ("", "/waits", "/queues", "/jobs", "/jobs?state=failed", "/jobs?search=absent", f"/jobs/{last}"):
        get = partial(client.transport.call, "GET", f"/v1/status{route}", object)
        measure(f"GET /v1/status{route.replace(str(last), 'ID')}", get)
    client.cancel(jobs)


def changing(head, measure, count):
    client = head.client
    specs = client.specs({"command": ["true", n], "name": "bulk", "cpus": 4} for n in range(count))
    jobs = measure("submit N jobs", partial(client.submit_specs, specs))
    for verb in ("hold", "release", "update", "cancel", "requeue"):
        change = partial(client.update, (), {"cpus": 5}) if verb == "update" else getattr(client, verb)
        assert len(measure(f"{verb} them by name", partial(change, name="bulk"))) == count
    assert len(measure("cancel them by id", partial(client.cancel, jobs))) == count
    measure("wait for them", partial(client.wait, jobs))


def requesting(head, measure, count):
    """Plain JSON, with no SDK."""

    def curl(path, body=None):
        words = [
            "curl",
            "-fsS",
            "--unix-socket",
            head.home.socket,
            f"http://dibs/v1/{path}",
            *["-d", "@-"] * bool(body),
        ]
        done = subprocess.run(words, input=json.dumps(body).encode(), stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout)

    def list_all():
        jobs = []
        while page := curl(f"jobs?name=plain&limit=5000&after={jobs[-1]['id'] if jobs else 0}")["jobs"]:
            jobs += page
        return jobs

    body = {"jobs": [{"command": ["true", str(n)], "name": "plain", "cpus": 4} for n in range(count)]}
    measure("curl: submit N jobs", partial(curl, "jobs", body))
    assert len(measure("curl: list them", list_all)) == count
    assert len(measure("curl: cancel them", partial(curl, "jobs/cancel", {"name": "plain"}))["ids"]) == count


def depending(head, measure, count):
    client, waits = head.client, TRUE | {"cpus": 4}

    def chain(job):
        return [job := client.submit(**waits, after=job.id) for _ in range(count // 10)]

    def fan(job):
        return client.submit_many([waits | {"after": job.id}] * count)

    for shape, submit in (("a chain of N/10, one by one", chain), ("N jobs after one", fan)):
        first = client.submit(**waits)
        others = measure(f"submit {shape}", partial(submit, first))
        measure("cancel the first, which fails the rest", first.cancel)
        assert len(measure("requeue it, which brings them back", partial(client.requeue, first))) == len(others) + 1
        client.cancel([first, *others])


def splitting(head, measure, count):
    client = head.client
    array = client.submit(["true"], array=f"1-{2 * count}", cpus=4)
    tasks = [f"{array.id}.{2 * n + 1}" for n in range(count)]
    measure("cancel every other task of an array of 2N", partial(client.cancel, tasks))
    measure("requeue those", partial(client.requeue, tasks))
    assert array.show().counts["pending"] == 2 * count
    array.cancel()


def differing(head, measure, count):
    client = head.client
    specs = client.specs(TRUE | {"mem": f"{(100 << 20) + n}K"} for n in range(count))  # The node holds one.
    jobs = measure("submit N jobs that all differ", partial(client.submit_specs, specs))
    measure("ls", partial(client.ls, limit=50))
    measure("why the last waits", jobs[-1].why)
    measure("submit one more", partial(client.submit, ["true"], cpus=4))
    measure("cancel the one that runs", jobs[0].cancel)
    measure("cancel them all", partial(client.cancel, jobs))


def spreading():
    with scale.head() as coordinator, fleet(coordinator, NODES, 32) as tally:
        client, home = coordinator.client, coordinator.home.path
        with stopwatch(home, f"{NODES:,} nodes") as measure:
            specs = client.specs(TRUE | {"node": f"n{n % NODES}", "cpus": 20} for n in range(2 * NODES))
            measure("submit two jobs for each node, by --node", partial(client.submit_specs, specs))
            measure("ls", client.ls)
            array = client.submit(["true"], array=f"1-{10 * NODES}")
            until(lambda: array.show().counts["running"] == 10 * NODES == tally()["binds"] - NODES, 0.2)
            measure(f"dibs top, with {11 * NODES:,} tasks running", partial(command, home, "top"))
            tasks = [f"{array.id}.{n + 1}" for n in range(0, 10 * NODES, 10)]
            measure(f"ls {NODES:,} of an array's running tasks", partial(client.ls, tasks))
            measure("cancel those", partial(client.cancel, tasks))


def running():
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        closing(cluster := Dibs(Path(folder))),
        stopwatch(folder, "Real tasks") as measure,
    ):
        client = cluster.client

        def run(*jobs):
            cluster.jobs = client.submit_many(jobs)
            cluster.drain()

        def chain(count):
            first = last = client.submit(["true"], hold=True)
            cluster.jobs = [last := client.submit(["true"], after=last.id) for _ in range(count - 1)]
            first.release()
            cluster.drain()

        def gather(count):
            parents = client.submit_many([TRUE | {"hold": True}] * count)
            cluster.jobs = [client.submit(["true"], after=[job.id for job in parents])]
            client.release(parents)
            cluster.drain()

        for count in (100, 1000):
            measure(f"a chain of {count:,}", partial(chain, count))
        for count in (1000, 10_000):
            measure(f"{count:,} jobs", partial(run, *[TRUE] * count))
            measure(f"{count:,} jobs, and one after them all", partial(gather, count))
        os.environ |= {f"LONG{n}": "x" * 1000 for n in range(1000)}
        measure("1,000 jobs with an environment of 1 MB", partial(run, *[TRUE] * 1000))
        for n in range(1000):
            del os.environ[f"LONG{n}"]
        loud = measure("print 1 GiB", lambda: client.submit(["head", "-c", "1G", "/dev/zero"]).wait().id)
        measure("dibs logs of that", partial(command, folder, "logs", loud))
        measure("dibs run of the same", partial(command, folder, "run", "head", "-c", "1G", "/dev/zero"))


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    names = [word for word in sys.argv[1:] if not word.isdecimal()]

    def is_wanted(measure):
        return measure.__name__ in names or not names

    measures = looking, changing, requesting, depending, splitting, differing
    if wanted := list(filter(is_wanted, measures)):
        at_each_size([int(word) for word in sys.argv[1:] if word.isdecimal()] or SIZES, wanted)
    for measure in filter(is_wanted, (spreading, running)):
        measure()
