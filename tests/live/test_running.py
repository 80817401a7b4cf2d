"""What a task is given, and what comes back."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.harness import gated, is_alive, lines, until

PRINT_ARGS = [sys.executable, "-c", "import os,sys; os.write(1, b'\\0'.join(map(os.fsencode, sys.argv[1:])))"]


def test_run_keeps_the_streams_apart_and_exits_with_the_jobs_status(cluster):
    done = cluster.dibs("run", "--", "sh", "-c", "echo out; echo err >&2; exit 7", status=7)
    assert (done.stdout, done.stderr) == ("out\n", "err\n")


def test_run_streams_output_while_the_job_runs(cluster, tmp_path):
    process = cluster.spawn("run", "--", *gated("gate", "echo one; sleep 0.2; echo two", "echo three"))
    assert [process.stdout.readline(), process.stdout.readline()] == ["one\n", "two\n"]
    (tmp_path / "gate").touch()
    assert process.communicate()[0] == "three\n"


def test_megabytes_pass_through_standard_input_unchanged(cluster):
    data = os.urandom(5 << 20)
    assert cluster.dibs("run", "cat", input=data, text=False, status=0).stdout == data


def test_endless_input_does_not_hold_up_a_job_that_stops_reading(cluster):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as source:
        assert cluster.dibs("run", "head", "-n1", stdin=source.stdout, status=0).stdout == "y\n"
        source.kill()


def test_a_retry_does_not_wait_for_input_that_is_used_up(cluster):
    done = cluster.dibs("run", "--retries", 1, "sh", "-c", "cat; [ $DIBS_ATTEMPT = 2 ]", input="a", status=0)
    assert done.stdout == "a"


def test_arguments_reach_the_process_exactly(cluster):
    words = [b"a b", b"", b"$HOME", b"*", b"{}", b"--cpus", b"'\"\\", b"line\nbreak", "ü".encode(), b"\xfe\x9c"]
    assert cluster.dibs("run", "--", *PRINT_ARGS, *words, text=False).stdout.split(b"\0") == words


def test_a_variable_is_neither_split_nor_expanded(cluster):
    value = "left lung, lobe=2 $HOME"
    done = cluster.dibs("run", "--env", f"TISSUE={value}", "printenv", "TISSUE", "ODD", env={"ODD": "é\n1"})
    assert done.stdout == f"{value}\né\n1\n"


def test_a_task_gets_the_submitters_environment_and_nothing_of_the_clusters(cluster, tmp_path):
    given = {"DIBS_TOKEN": "secret", "RAY_ADDRESS": "mine", "DIBS_THREADS": "9", "OMP_NUM_THREADS": "9"}
    text = cluster.dibs("run", "--cpus", 2, "env", "-0", env=given).stdout
    seen = dict(pair.split("=", 1) for pair in text.split("\0")[:-1])
    assert [name for name in seen if name.startswith("RAY_") and name not in os.environ] == ["RAY_ADDRESS"]
    assert "DIBS_TOKEN" not in seen
    assert (seen["HOME"], seen["PWD"]) == (os.environ["HOME"], str(tmp_path))
    wanted = {"DIBS_CPUS": "2", "OMP_NUM_THREADS": "2", "DIBS_ATTEMPT": "1", "CUDA_VISIBLE_DEVICES": ""}
    assert {name: seen[name] for name in wanted} == wanted
    assert seen["DIBS_NODE"] == cluster.client.nodes()[0].name


def test_the_sdk_notices_a_changed_environment(client, monkeypatch):
    jobs = []
    for value in ("1", "5"):
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        jobs.append(client.submit(["printenv", "OMP_NUM_THREADS"], cpus=2))
    client.wait(jobs)
    assert [job.logs() for job in jobs] == ["1\n", "5\n"]


def test_a_task_starts_clean(cluster):
    script = "umask; ls /proc/$$/fd; grep -E 'Sig(Ign|Blk)' /proc/self/status"
    words = cluster.dibs("run", "sh", "-c", script, umask=0o027).stdout.split()
    assert words[:4] == ["0027", "0", "1", "2"]
    # The C library keeps signals 32 and 33 for itself.
    assert [int(mask, 16) & 0x7FFFFFFF for mask in words[5::2]] == [0, 0]


def test_the_program_is_looked_up_on_the_jobs_own_path(cluster, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mine").write_text("#!/bin/sh\necho found")
    (tmp_path / "bin/mine").chmod(0o700)
    assert cluster.dibs("run", "--env", f"PATH={tmp_path}/bin", "mine").stdout == "found\n"


def test_a_log_keeps_every_byte_in_order(cluster):
    job = cluster.client.submit(["sh", "-c", r"echo before; printf '\376\234' >&2; echo after"])
    job.wait()
    assert cluster.dibs("logs", job.id, text=False).stdout == b"before\n\xfe\x9cafter\n"
    assert job.logs() == "before\n\ufffd\ufffdafter\n"


def test_following_waits_for_a_job_that_has_not_started(cluster):
    job = cluster.client.submit(["echo", "{}"], array="1-300", hold=True)
    follower = cluster.spawn("logs", "-f", job.id)
    assert job.logs() == ""
    job.release()
    assert follower.communicate()[0].split() == [str(index) for index in range(1, 301)]


def test_output_goes_to_a_new_folder_and_a_later_attempt_appends(client, tmp_path):
    path = tmp_path / "runs/day 3/out.txt"
    for _ in range(2):
        job = client.submit(["sh", "-c", "echo $DIBS_ATTEMPT; false"], retries=2, output="runs/day 3/out.txt")
        assert job.wait().exit_code == 1
        assert path.read_text() == job.logs() == "1\n2\n3\n"


def test_arrays_fill_in_their_index(client, tmp_path):
    job = client.submit(["sh", "-c", 'echo "$0 $DIBS_INDEX"', "{}/{{}}"], array="40000-40004:2", output="{}.txt")
    assert job.wait().counts["succeeded"] == 3
    assert (tmp_path / "40002.txt").read_text() == "40002/{} 40002\n"
    assert client.show(f"{job.id}.40004").state == "succeeded"


def test_each_line_is_one_argument(cluster, tmp_path):
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbfa b\r\n\r\n$(false) {}\r\n\xff")
    done = cluster.dibs("run", "--each", "list", "printf", "<%s>", "{}", text=False, status=0)
    assert done.stdout == b"<a b><$(false) {}><\xff>"


def test_a_time_limit_sends_the_signal_then_kills_after_the_grace(client):
    script = "trap 'echo warned' USR1; while :; do sleep 0.05 & wait; done"
    job = client.submit(["sh", "-c", script], time="0.5s", signal="usr1", grace="0.5s")
    ended = job.wait()
    assert (ended.state, ended.reason, ended.exit_code) == ("failed", "timeout", 137)
    assert ended.ended_at - ended.started_at >= 0.99
    assert "warned" in job.logs()


def test_a_child_may_use_the_grace_after_its_shell_has_gone(client, tmp_path):
    child = "trap 'sleep 0.3; touch saved; exit' TERM; touch ready; while :; do sleep 0.05; done"
    job = client.submit(["sh", "-c", 'sh -c "$0"; true', child])
    until((tmp_path / "ready").exists)
    job.cancel()
    assert job.wait().state == "cancelled"
    assert (tmp_path / "saved").exists()


def test_death_by_a_signal_is_named(cluster):
    assert "SIGSEGV" in cluster.dibs("run", "sh", "-c", "ulimit -c 0; kill -SEGV $$", status=139).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupting_run_cancels_the_job(cluster, number):
    process = cluster.spawn("run", "sh", "-c", "echo $DIBS_JOB_ID $$; exec sleep 100")
    job, pid = process.stdout.readline().split()
    process.send_signal(number)
    process.communicate()
    assert process.returncode == 128 + number
    assert cluster.client.show(job).state == "cancelled"
    assert not is_alive(pid)


def test_run_into_a_closed_pipe_cancels_the_job(cluster):
    process = cluster.spawn("run", "sh", "-c", "while :; do echo $DIBS_JOB_ID; sleep 0.02; done")
    job = process.stdout.readline().strip()
    process.stdout.close()
    assert process.wait() == 141
    assert cluster.client.wait(job)[0].state == "cancelled"


def test_wait_draws_a_bar_only_on_a_terminal(cluster):
    job = cluster.client.submit(["sleep", "0.1"], array="1-6")
    ours, theirs = pty.openpty()
    process, drawn = cluster.spawn("wait", job.id, stderr=theirs, stdout=None), b""
    os.close(theirs)
    with contextlib.suppress(OSError):  # Reading a terminal whose other end has closed is an error.
        while data := os.read(ours, 1 << 16):
            drawn += data
    assert process.wait() == 0 and b"6/6" in drawn
    assert cluster.dibs("wait", job.id, status=0).stderr == ""


def test_a_job_file_submits_what_it_says(cluster, tmp_path):
    (tmp_path / "job.yaml").write_text(
        "command: printenv A B C\nname: 010\nenv: {A: no, B: 1:30}\nmem: 0.25G\n---\ncommand: [touch, two]\n"
    )
    first, second = cluster.dibs("submit", "-f", "job.yaml", "--env", "C=3", status=0).stdout.split()
    cluster.dibs("wait", first, second, status=0)
    assert cluster.dibs("logs", first).stdout == "no\n1:30\n3\n"
    shown = cluster.json("show", first)
    assert (shown["name"], shown["mem"]) == ("010", 256 << 20)
    assert lines(tmp_path / "two") == [] and (tmp_path / "two").exists()


def test_a_jobs_umask_does_not_reach_the_kept_logs(fresh):
    fresh.up().dibs("run", "echo", umask=0o177, status=0)
    assert os.stat(f"{fresh.home.agent_folder(None)}/logs/0").st_mode & 0o777 == 0o700


def test_a_pipe_that_nobody_reads_does_not_hang_the_job(client):
    os.mkfifo("fifo")
    stalled = os.open("fifo", os.O_RDWR)
    assert client.submit(["yes"], output="fifo").wait().reason == "disk"
    os.close(stalled)


def test_output_is_not_repeated_after_a_lost_attempt(client):
    script = "echo $DIBS_ATTEMPT; [ $DIBS_ATTEMPT = 2 ] || { until [ -s out ]; do :; done; kill -9 $PPID; sleep 9; }"
    job = client.submit(["sh", "-c", script], retries=1, output="out")
    assert (job.wait().state, job.logs()) == ("succeeded", "1\n2\n")
