"""`dibs.Executor` on a real cluster."""

import concurrent.futures
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import cloudpickle
import pytest

import dibs
from tests.harness import is_alive, lines, until

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def executor(client, request):
    def make(*arguments, **options):
        return dibs.Executor(*arguments, client=client, name=request.node.name, **options)

    make.jobs = lambda: client.ls(all=True, name=request.node.name)
    return make


def note(path, text):
    with open(path, "a") as file:
        print(text, file=file)


def hold_on(path, gate="never"):
    note(path, os.getpid())
    while not os.path.exists(gate):
        time.sleep(0.01)
    return "let go"


def test_a_map_is_one_job_whose_workers_run_many_calls(executor):
    offset = 7
    with executor(cpus=1) as pool:
        assert isinstance(pool, concurrent.futures.Executor)
        results = list(pool.map(lambda a, b: (a + b + offset, os.environ["DIBS_INDEX"]), range(3000), range(3000)))
        assert list(pool.map(abs, range(-10, 0), chunksize=3, buffersize=2)) == list(range(10, 0, -1))
        assert list(pool.map(abs, [])) == []
    assert [value for value, _ in results] == [2 * number + 7 for number in range(3000)]
    assert {index for _, index in results} <= {"0", "1"}
    assert [(job.state, job.counts["succeeded"]) for job in executor.jobs()] == [("succeeded", 2)]
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_values_output_and_exceptions_come_back(executor, client):
    class Awkward(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def raises(error):
        raise error()

    big = os.urandom(5 << 20)
    with executor(1) as pool:
        assert pool.submit(lambda data, fn: (data[::-1], fn), big, fn=1).result() == (big[::-1], 1)
        assert pool.submit(os.getcwd).result() == os.getcwd()
        assert pool.submit(lambda: (print("said"), os.system("cat; echo too"), sys.stdin.read())[2]).result() == ""
        error = pool.submit(raises, lambda: KeyError("k")).exception()
        assert type(error) is KeyError and "in raises" in "".join(traceback.format_exception(error))
        assert pool.submit(sys.exit, 3).exception().code == 3
        with pytest.raises(dibs.CallFailed, match="Awkward: 1 and 2"):
            pool.submit(raises, lambda: Awkward(1, 2)).result()
        assert "the result" in pool.submit(threading.Lock).exception().__notes__[0]
        assert "the arguments" in pool.submit(id, threading.Lock()).exception().__notes__[-1]
    assert client.job(executor.jobs()[0].id).logs() == "said\ntoo\n"


def test_a_worker_that_dies_fails_one_call_and_no_other_runs_twice(executor):
    def call(number):
        note("ran", number)
        if number == 100:
            os.kill(os.getpid(), signal.SIGKILL)
        if number == 200:
            hog = b"x" * (400 << 20)
            time.sleep(len(hog))
        return number

    with executor(1, mem="100M") as pool:
        futures = [pool.submit(call, number) for number in range(300)]
    killed, hog = futures.pop(100).exception(), futures.pop(199).exception()
    assert (type(killed), killed.reason) == (dibs.CallFailed, "signal")
    assert isinstance(hog, dibs.OutOfMemory) and isinstance(hog, MemoryError) and "limit is 100M" in str(hog)
    assert [future.result() for future in futures] == [number for number in range(300) if number not in (100, 200)]
    assert lines(Path("ran")) == list(map(str, range(300))) and len(executor.jobs()) == 1


def test_retries_and_the_time_limit_are_for_each_call(executor):
    def third_time_lucky():
        note("tries", "")
        return [lambda: 1 / 0, lambda: os._exit(0), lambda: "lucky"][len(open("tries").readlines()) - 1]()

    with executor(1, retries=2) as retrying, executor(1, time="2s") as limited:
        lucky, late = retrying.submit(third_time_lucky), limited.submit(time.sleep, 1000)
    assert (lucky.result(), late.exception().reason) == ("lucky", "timeout")


def test_cancelling_drops_a_waiting_call_and_stops_a_running_one(executor):
    with executor(1) as pool:
        running, waiting, last = pool.submit(hold_on, "pid"), pool.submit(note, "never ran", ""), pool.submit(abs, -1)
        pid = until(lambda: lines(Path("pid")))[0]
        assert (running.running(), waiting.running()) == (True, False)
        assert waiting.cancel() and running.cancel()
        assert concurrent.futures.wait([running, waiting, last]).not_done == set()
        assert last.result() == 1 and not last.cancel()
    assert running.cancelled() and not is_alive(pid) and not Path("never ran").exists()


def test_a_slow_call_does_not_hold_up_those_sent_behind_it(executor):
    def call(number):
        return hold_on("pid", "last ran") if number == 50 else Path("last ran" if number == 51 else "other").touch()

    with executor(2) as pool:
        assert list(pool.map(call, range(400)))[50] == "let go"


@pytest.mark.parametrize("library", [ctypes.CDLL, ctypes.PyDLL], ids=["lock let go", "lock held"])
def test_a_call_that_was_expected_to_be_quick_can_be_stopped_for_those_behind_it(executor, monkeypatch, library):
    def call(is_slow):
        return note("pid", os.getpid()) or library(None).pause() if is_slow else "quick"

    monkeypatch.setattr("dibs.executor.crew._LOCKED_SECONDS", 0.5)
    with executor(1) as pool:
        assert set(pool.map(call, [False] * 20)) == {"quick"}
        slow, behind = pool.submit(call, True), pool.submit(call, False)
        until(lambda: lines(Path("pid")))
        assert slow.cancel() and behind.result() == "quick"


def test_a_map_that_fails_lets_running_calls_finish_and_starts_no_more(executor):
    def call(number):
        return 1 / number if number < 1 else note("finished", hold_on("held", "gate"))

    with executor(1) as pool:
        assert set(pool.map(call, [-1] * 20)) == {-1}  # So that calls are sent ahead.
        results = pool.map(call, range(10))
        until(lambda: lines(Path("held")))
        with pytest.raises(ZeroDivisionError):
            list(results)
        until(lambda: len(pool._crew._roster.calls) <= 1)  # The worker has given back the others.
        Path("gate").touch()
    assert len(lines(Path("finished"))) == len(lines(Path("held"))) == 1
    assert [job.state for job in executor.jobs()] == ["succeeded"]


def test_cancelling_the_job_cancels_its_calls(executor, client):
    with executor(1) as pool:
        futures = [pool.submit(hold_on, "pid") for _ in range(3)]
        until(lambda: lines(Path("pid")))
        client.cancel(executor.jobs())
    assert all(future.cancelled() for future in futures)
    assert [job.state for job in executor.jobs()] == ["cancelled"]


def test_an_evicted_call_runs_again_and_unneeded_workers_do_not_fail_the_job(executor, client):
    with executor(5, cpus=2) as pool:
        results = pool.map(hold_on, ["pid"] * 5, ["gate"] * 5)
        until(lambda: lines(Path("pid")))
        client.submit(["touch", "gate"], priority=1).wait()
        assert list(results) == ["let go"] * 5
    assert len(lines(Path("pid"))) == 6 and [job.state for job in executor.jobs()] == ["succeeded"]


def test_a_job_of_far_more_workers_than_fit_ends_well(executor):
    with executor(5000) as pool:
        assert sum(pool.map(abs, range(5000))) == 5000 * 4999 / 2
    assert [(job.state, job.counts["succeeded"]) for job in executor.jobs()] == [("succeeded", 5000)]


def test_each_call_runs_once_through_restarts_of_the_coordinator_and_the_agent(executor, cluster):
    def call(number):
        note("ran", number)
        return hold_on("held", "gate") * 400_000 if number % 500 == 250 else number

    with executor(2) as pool:
        results = pool.map(call, range(1000))
        until(lambda: len(lines(Path("held"))) == 2)
        cluster.kill("scheduler")
        cluster.kill("agent")
        Path("gate").touch()
        assert list(results) == ["let go" * 400_000 if number % 500 == 250 else number for number in range(1000)]
    assert sorted(map(int, lines(Path("ran")))) == list(range(1000))


def test_workers_that_cannot_start_fail_the_calls_with_the_cause(executor):
    Path("python").write_text("#!/bin/sh\necho No module named dibs; exit 1")
    Path("python").chmod(0o755)
    for options, kind, cause in (
        ({"python": "/no/python"}, dibs.CallFailed, "Command not found"),
        ({"python": os.path.abspath("python")}, dibs.CallFailed, "No module named dibs"),
        ({"cpus": 4096}, dibs.NeverFits, "4,096"),
    ):
        with executor(**options) as pool, pytest.raises(kind, match=cause):
            list(pool.map(abs, range(10)))


@pytest.mark.parametrize("options", [{"max_workers": 0}, {"tasks": 2}, {"mem": 4}, {"colour": 1}, {"output": "log"}])
def test_bad_options_are_refused_at_once(executor, options):
    with pytest.raises(dibs.BadInput, match=next(iter(options))):
        executor(**options)


def test_ctrl_c_stops_the_calls_and_a_program_that_ends_finishes_them(cluster):
    Path("beside.py").write_text("import time\ndef nap(path, seconds): open(path, 'w'); time.sleep(seconds)")
    Path("script.py").write_text(
        "import dibs, beside\n"
        "dibs.Executor(1).submit(beside.nap, 'finished', 0)\n"
        "with dibs.Executor(1) as pool: pool.submit(beside.nap, 'started', 1000).result()"
    )
    program = subprocess.Popen([sys.executable, "script.py"], env=cluster.env, stderr=subprocess.DEVNULL)
    until(Path("started").exists)
    program.send_signal(signal.SIGINT)
    assert program.wait() == -signal.SIGINT
    assert Path("finished").exists() and cluster.client.ls() == []
