"""srun: inside a job a step, and outside one a job that is attended as by `dibs run`."""

import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from dibs.client import Client, Job
from dibs.slurm import job_options, values
from dibs.slurm.allocation import Allocation
from dibs.slurm.layout import Layout
from dibs.slurm.parsing import Option, Parser, Refusal, Values
from dibs.slurm.planning import Planner
from dibs.slurm.remote import RemoteTasks
from dibs.slurm.request import KILL_WAIT_SECONDS, STEP_PROCESS, Request
from dibs.slurm.step import Tasks, empty, in_background
from dibs_shared.errors import DibsError
from dibs_shared.spec import JobSpec

PARSER = Parser("srun", job_options.SRUN, status=255)
_FROM_THE_JOB = Parser(
    "srun",
    {
        "ntasks": Option("", values.count, "NTASKS"),
        "ntasks-per-node": Option("", values.count, "NTASKS_PER_NODE"),
        "ntasks-per-gpu": Option("", values.count, "NTASKS_PER_GPU"),
        "cpus-per-task": Option("", values.count, "CPUS_PER_TASK"),
        "export": Option("", str, "EXPORT_ENV"),
    }
    | {
        name: job_options.SRUN[name]
        for name in (
            "gpus-per-task",
            "distribution",
            "open-mode",
            "overcommit",
            "overlap",
            "label",
            "kill-on-bad-exit",
            "mpi",
        )
    },
)
_FOR_WHOLE_JOBS = ("dependency", "hold", "test-only", "signal", "constraint", "licenses")
_MET_BY_THE_JOB = ("chdir", "time", "nodelist", "nodefile")
_CHOOSE_NODES = ("nodes", "nodelist", "nodefile", "exclude", "relative")
_NOT_PASSED_ON = {
    signal.SIGKILL,
    signal.SIGSTOP,
    signal.SIGCHLD,
    signal.SIGPIPE,
    signal.SIGTTIN,
    signal.SIGTTOU,
    signal.SIGTSTP,
}
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGXFSZ}
# Tells the srun that runs as a job's command that the options of a whole job have been dealt with.
_IS_THE_JOB = "DIBS_SRUN_IS_THE_JOB"
Node = Tasks | RemoteTasks


def main(words: list[str]) -> int:
    typed, command = PARSER.parse(words)
    if not command:
        raise Refusal("No command given to execute.")
    if typed.get("cpu-bind") in ("q", "quiet", "no", "none"):  # These ask for no binding, so none is missed.
        del typed["cpu-bind"]
    if ":" in command:
        raise Refusal("A job of unlike parts is not supported by dibs. Submit a job for each part.")
    if not os.environ.keys() >= {"SLURM_JOB_ID", "DIBS_JOB_ID"}:
        return _run_job(job_options.override(PARSER.from_variables("SLURM_"), typed), words, command)
    if is_the_job := os.environ.pop(_IS_THE_JOB, None):
        typed = {name: value for name, value in typed.items() if name not in _MET_BY_THE_JOB}
        typed["nodes"] = values.node_range(os.environ["SLURM_JOB_NUM_NODES"])
    else:
        PARSER.note_ignored(typed)
        for name in typed.keys() & _FOR_WHOLE_JOBS:
            raise Refusal(f"--{name} is not supported by dibs for a step. Give it to sbatch.")
    inherited = _FROM_THE_JOB.from_variables("SLURM_")
    if typed.keys() & {"ntasks", "ntasks-per-node"}:  # The job's own sizes were for all of its tasks.
        for name in (
            "ntasks",
            "ntasks-per-node",
            *["cpus-per-task"] * (typed.get("ntasks", 0) > inherited.get("ntasks", 1)),
        ):
            inherited.pop(name, None)
    elif "ntasks-per-node" in inherited and typed.keys() & _CHOOSE_NODES and not is_the_job:
        inherited.pop("ntasks", None)  # That was for all of the job's nodes.
    return _run_step(inherited | _FROM_THE_JOB.from_variables("SRUN_") | typed, command)


def _run_job(given: Values, words: list[str], command: list[str]) -> int:
    from dibs.cli import attached

    request = Request(PARSER, given, os.path.basename(command[0]))

    def make(layout: Layout) -> JobSpec:
        spec = request.spec([sys.executable, "-P", "-m", "dibs.slurm", "srun", *words], layout)
        spec.env |= {_IS_THE_JOB: "1", "SLURM_NTASKS": str(layout.tasks)}
        spec.once = True  # Nobody would give a second attempt its input.
        return spec

    if "test-only" in given:
        PARSER.note(request.forecast(make))
        return 0

    def submit(attended: JobSpec) -> Job:
        def make_attended(layout: Layout) -> JobSpec:
            spec = make(layout)
            spec.split_stderr, spec.takes_input = attended.split_stderr, attended.takes_input and spec.is_single
            spec.window = attended.window
            return spec

        return request.submit(make_attended)

    window = attached.window() if "pty" in given else None
    return attached.attend(request.client, JobSpec(command, window=window), submit)


def _run_step(given: Values, command: list[str]) -> int:
    allocation = Allocation()

    def say_why() -> None:
        if "quiet" not in given:
            PARSER.note(f"Job {os.environ['SLURM_JOB_ID']}: the step waits for CPUs or GPUs that other steps hold.")

    parts = allocation.claim(given, say_why)
    to_empty, plans = Planner(given, command, allocation, parts).plans()
    empty(to_empty)
    signals, nodes = _catch_signals(), list[Node]()
    try:
        for part, plan in zip(parts, plans, strict=True):
            is_here = allocation.hosts[part.node] == allocation.node
            nodes.append(Tasks(plan) if is_here else RemoteTasks(Client(), f"{allocation.job}.{part.node}", plan))
    except (DibsError, OSError):
        _send(nodes, signal.SIGKILL)
        _wait(nodes, kills_on_failure=False)
        raise
    in_background(lambda: _pass_on(signals, nodes))
    if not (plans[0].has_one_reader and isinstance(nodes[0], Tasks)):
        in_background(lambda: _feed(nodes))
    for seconds, number in ((0, signal.SIGTERM), (KILL_WAIT_SECONDS, signal.SIGKILL)) if given.get("time") else ():
        timer = threading.Timer(60 * given["time"] + seconds, _send, (nodes, number))
        timer.daemon = True
        timer.start()
    return _wait(nodes, plans[0].kills_on_failure)


def _catch_signals() -> int:
    """Returns a pipe with a byte for each. A handler would not run for one that another thread took."""
    caught, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in set(signal.Signals) - _NOT_PASSED_ON - _FAULTS:
        signal.signal(number, lambda *_: None)
    with open("/proc/self/comm", "w") as name:
        name.write(STEP_PROCESS)
    return caught


def _pass_on(signals: int, nodes: list[Node]) -> None:
    while number := os.read(signals, 1)[0]:
        # When dibs stops the job, it sends these to all of this node's processes itself.
        has_all = number in (signal.SIGTERM, signal.SIGCONT) and os.path.exists(os.environ["DIBS_STOP_FILE"])
        _send([node for node in nodes if not (has_all and isinstance(node, Tasks))], number)


def _send(nodes: list[Node], number: int) -> None:
    for node in nodes:
        node.send_signal(number)


def _feed(nodes: list[Node]) -> None:
    data = b"first"
    while data:
        data = b""
        with suppress(OSError):
            data = os.read(0, 1 << 16)
        for node in nodes:
            node.feed(data)


def _wait(nodes: list[Node], kills_on_failure: bool) -> int:
    statuses = SimpleQueue[int]()

    def watch(node: Node) -> None:
        status = 1
        try:
            status = node.wait()
        except (DibsError, OSError) as error:
            PARSER.note(f"error: {error}")
        finally:
            statuses.put(status)

    for node in nodes:
        in_background(partial(watch, node))
    highest = 0
    for _ in nodes:
        highest = max(highest, statuses.get())
        if highest and kills_on_failure:
            _send(nodes, signal.SIGKILL)
    return highest
