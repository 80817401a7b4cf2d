"""Measures dibs beside its peers, in one run. `make bench` runs it; docs/performance.md has the method.

Name measurements on the command line to run only those.
"""

import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
from peers import DIBS, Dibs, HyperQueue, Slurm, cpu_seconds, run, timed, until

from dibs.personal import lifecycle, locks
from dibs.personal.home import Home

TRUE = ["/bin/true"]
MIB = 1 << 20


def medians(repeats, **contenders):
    """The contenders take turns, so that a slow spell of the machine hits them alike."""
    rounds = [[measure() for measure in contenders.values()] for _ in range(repeats)]
    return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def report(work, unit, figures):
    ours, *others = figures.values()
    cells = [f"{name} {value:,.{0 if value > 99 else 2}f}" for name, value in figures.items()]
    ratios = ", ".join(f"{ours / other:.2f}" for other in others)
    print(f"{work} ({unit}): {', '.join(cells)}{f'; ratio {ratios}' * bool(others)}", flush=True)


def rate(cluster, count, submit):
    return lambda: count / timed(lambda: (submit(cluster), cluster.drain()))


def array_rate(cluster, command, count):
    return rate(cluster, count, lambda cluster: cluster.submit_array(command, count))


def xargs_rate(*words, count=20_000):
    lines = "".join(f"{number}\n" for number in range(count))
    return lambda: count / timed(lambda: run("xargs", "-P2", "-n1", *words, input=lines))


def process_ms(*command):
    return lambda: 1000 * timed(lambda: os.waitpid(os.posix_spawn(command[0], command, ENV, file_actions=QUIET), 0))


def array(start, ours, theirs):
    contenders = {"dibs": array_rate(ours, TRUE, 20_000), "xargs": xargs_rate(*TRUE)}
    figures = medians(3, **contenders, hyperqueue=array_rate(theirs, TRUE, 20_000))
    if shutil.which("slurmctld") and os.environ["BENCH_UID"] == "0":
        with start(Slurm) as slurm:
            figures["slurm"] = array_rate(slurm, TRUE, 500)()
    report("Array of 20,000", "tasks/s", figures)


def printing(start, ours, theirs):
    def to_files():
        # xargs cannot redirect, so a shell does. Its echo is built in, which spares xargs a second exec.
        return xargs_rate("sh", "-c", f'echo "$0" > {tempfile.mkdtemp()}/"$0"')()

    figures = medians(3, dibs=array_rate(ours, ["sh", "-c", "echo {}"], 20_000), xargs=to_files)
    report("Array of 20,000 that print a line", "tasks/s", figures)


def separate(start, ours, theirs):
    commands = [[*TRUE, str(number)] for number in range(5000)]
    figures = medians(
        3,
        many=rate(ours, 5000, lambda cluster: cluster.submit_many(commands)),
        each=rate(ours, 5000, lambda cluster: list(map(cluster.submit, commands))),
        hyperqueue=rate(theirs, 5000, lambda cluster: cluster.submit_many(commands)),
    )
    for key, work in (("many", "5,000 jobs by submit_many"), ("each", "5,000 jobs, one submit each")):
        report(work, "jobs/s", {"dibs": figures[key], "hyperqueue": figures["hyperqueue"]})


def latency(start, ours, theirs):
    def until_start(cluster):
        time.sleep(0.3)
        stamp, began = Path(tempfile.mkdtemp(), "stamp"), time.time()
        cluster.submit(["/bin/date", "+%s.%N"], output=stamp)
        time.sleep(0.1)
        cluster.drain()
        return 1000 * (float(stamp.read_text()) - began)

    figures = medians(21, dibs=lambda: until_start(ours), hyperqueue=lambda: until_start(theirs))
    report("Submission to start", "ms", figures)


def commands(start, ours, theirs):
    for verb in ("submit", "run"):
        python = process_ms(sys.executable, "-c", "pass")
        report(f"dibs {verb}", "ms", medians(41, dibs=process_ms(DIBS, verb, "--", "true"), python=python))


def big_array(start, ours, theirs):
    def submit_ms(**options):
        return lambda: 1000 * timed(lambda: ours.client.submit(TRUE, hold=True, **options))

    scheduler = psutil.Process(lifecycle.health(Home()).pid)
    before = scheduler.memory_info().rss
    report("Submitting 1,000,000", "ms", medians(101, array=submit_ms(array="1-1000000"), single=submit_ms()))
    report("Growth after 101 of each", "MiB", {"dibs": (scheduler.memory_info().rss - before) / MIB})
    ours.client.cancel(name="true")


def deep_queue(start, ours, theirs):
    blocker = ours.client.submit(["sleep", "600"], cpus=2)
    measures = {"ls": process_ms(DIBS, "ls"), "submit": process_ms(DIBS, "submit", "true")}
    empty = {verb: medians(21, empty=measure) for verb, measure in measures.items()}
    ours.submit_many([*TRUE, str(number)] for number in range(100_000))
    for verb, measure in measures.items():
        report(f"dibs {verb} with 100,000 waiting", "ms", medians(21, deep=measure) | empty[verb])
    ours.client.cancel(name="true")
    blocker.cancel()
    ours.jobs = []


def footprint(state, names, settle, seconds):
    time.sleep(settle)
    tops = {name: psutil.Process(locks.holder(Home().lock(name))) for name in names}
    trees = {name: [top, *top.children(recursive=True)] for name, top in tops.items()}
    trees["agent"] = [process for process in trees["agent"] if process.name() != "sleep"]
    if "coordinator" in trees:
        trees["coordinator"].append(tops["coordinator"].parent())  # The keeper.
    before = {name: sum(map(cpu_seconds, tree)) for name, tree in trees.items()}
    time.sleep(seconds)
    for name, tree in trees.items():
        report(f"{state} {name}", "% of a CPU", {"dibs": 100 * (sum(map(cpu_seconds, tree)) - before[name]) / seconds})
        report(f"{state} {name}", "MiB, PSS", {"dibs": sum(one.memory_full_info().pss for one in tree) / MIB})
        report(f"{state} {name}", "MiB, sum of RSS", {"dibs": sum(one.memory_info().rss for one in tree) / MIB})


def idle(start, ours, theirs):
    footprint("Idle", ("agent", "coordinator"), 10, 20)


def busy(start, ours, theirs):
    job = ours.client.submit(["sleep", "600"], array="1-256", cpus=0)
    footprint("256 tasks on the", ("agent",), 20, 20)
    job.cancel()


def giving_way(start, ours, theirs):
    ours.client.create_queue("other")
    array = ours.client.submit(TRUE, array="1-1000000")
    wait = lambda: (time.sleep(0.3), 1000 * timed(lambda: ours.client.submit(TRUE, queue="other").wait()))[1]  # noqa: E731
    report("Another queue's job beside a leased array, longest of 11", "ms", {"dibs": max(wait() for _ in range(11))})
    array.cancel()


MEASUREMENTS = [idle, latency, commands, array, printing, separate, giving_way, big_array, busy, deep_queue]
QUIET = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
ENV = os.environ


def on_loopback():
    if "BENCH_UID" not in os.environ:
        # HyperQueue and Slurm listen on every address, so all runs where there is only loopback.
        unshare = ["unshare", "--net", *["--map-root-user"] * (os.geteuid() != 0)]
        sys.exit(subprocess.call([*unshare, sys.executable, *sys.argv], env=ENV | {"BENCH_UID": str(os.geteuid())}))
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # Slurm's resolver wants a second address.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])


def main():
    on_loopback()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as tempfile.tempdir, ExitStack() as stack:
        os.chmod(tempfile.tempdir, 0o755)

        def start(kind):
            return closing(kind(Path(tempfile.mkdtemp())))

        clusters = [stack.enter_context(start(kind)) for kind in (Dibs, HyperQueue)]
        print("Enforcement:", clusters[0].client.nodes()[0].enforcement)
        for cluster in clusters:
            rate(cluster, 1, lambda cluster: cluster.submit(TRUE))()
        for measure in MEASUREMENTS:
            if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
                measure(start, *clusters)
                until(lambda: not clusters[0].client.ls(limit=1))


if __name__ == "__main__":
    main()
