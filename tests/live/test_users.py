"""Tasks run as their users, and a root agent lends them none of its rights."""

import os
import signal
from pathlib import Path

import pytest

import dibs
from dibs_agent.shepherd.space import remove_tree
from dibs_shared.patterns import Patterns
from tests.harness import lines, until
from tests.live.site import LAB, UIDS, acting_as


def output_of(job):
    ended = job.wait()
    assert ended.state == "succeeded", (ended.message, job.logs())
    return job.logs()


def test_a_task_has_its_users_ids_and_groups_and_no_way_back_to_root(site):
    for user, groups in (("ann", f"{UIDS['ann']} {LAB}"), ("bob", f"{UIDS['bob']}"), ("ann", f"{UIDS['ann']} {LAB}")):
        shown = output_of(site.sh(user, "cat /proc/self/status; ls /proc/self/fd > /dev/stderr"))
        status = {line.split(":")[0]: " ".join(line.split()[1:]) for line in shown.splitlines()}
        assert status["Uid"] == status["Gid"] == " ".join([str(UIDS[user])] * 4) and status["Groups"] == groups
        assert int(status["CapPrm"], 16) == int(status["CapEff"], 16) == 0
        assert shown.endswith("\n0\n1\n2\n3\n")


def test_the_socket_tells_who_is_calling(site):
    client = dibs.Client(url=f"unix:{site.socket}")
    with acting_as("bob"):
        assert (client.me().user, client.me().admin) == ("bob", False)
    assert output_of(client.submit(["/usr/bin/id", "-un"], cwd="/")) == "bob\n"


def test_roots_jobs_are_refused_and_so_are_those_of_a_user_that_the_node_lacks(site):
    assert "allow_root" in site.dibs("submit", "true", status=1).stderr
    assert "has no user stranger" in site.sh("stranger", "true").wait().message


def test_files_are_opened_with_the_users_rights_alone(site):
    private = site.folder / "private"
    private.mkdir(0o700, exist_ok=True)
    (private / "secret").write_text("root's own")
    (private / "program").write_text("#!/bin/sh\n")
    (private / "program").chmod(0o755)
    (site.work / "link").symlink_to(private / "secret")
    attempts = {"output": private / "secret"}, {"output": private / "new/out"}, {"output": "link"}, {"cwd": private}
    for options in attempts:
        ended = site.sh("ann", "true", **options).wait()
        assert ended.reason == "start-failed" and "Permission denied" in ended.message
    assert site.client("ann").submit([private / "program"], cwd="/").wait().exit_code == 126
    assert (private / "secret").read_text() == "root's own" and not (private / "new").exists()

    job = site.sh("ann", "echo mine", output="made/out")
    assert output_of(job) == "mine\n"
    assert {(site.work / path).stat().st_uid for path in ("made", "made/out")} == {UIDS["ann"]}
    output_of(site.sh("ann", f"ln -sf {private}/secret made/out"))
    with pytest.raises(dibs.Conflict, match="Permission denied"):
        job.logs()


def test_scratch_volumes_and_the_stop_file_are_the_users_and_nobody_elses(site):
    script = "echo $TMPDIR $DIBS_VOLUME_V; echo a > $TMPDIR/f; echo b > $DIBS_VOLUME_V/f; "
    job = site.sh(
        "ann", script + "trap 'cat $DIBS_STOP_FILE; exit' TERM; echo; sleep 1000 & wait", disk="1M", volume="v:1M"
    )
    scratch, volume, _ = until(lambda: job.logs().endswith("\n\n") and job.logs().replace("\n", " ", 1).split(" "))
    paths = f"{scratch}/f {volume}/f {site.folder}/a/identity.json {site.folder}/a/logs"
    peek = f"for path in {paths}; do test -r $path && echo $path; done; true"
    assert output_of(site.sh("bob", peek)) == ""
    assert output_of(site.sh("bob", "ls $DIBS_VOLUME_V", volume="v:1M")) == ""
    job.cancel()
    job.wait()
    assert '"reason":"cancelled"' in job.logs() and not os.path.exists(scratch)
    site.admin.delete_volume("v", user="ann")
    site.client("bob").delete_volume("v")
    assert not os.path.exists(volume)


def test_cleaning_up_is_not_led_out_of_its_folder_by_a_swap(tmp_path, monkeypatch):
    (tmp_path / "precious").mkdir()
    (tmp_path / "precious/file").touch()
    (tmp_path / "scratch/task/folder").mkdir(parents=True)
    rename = os.rename

    def swap_then_rename(source, target):
        if source.endswith("/folder"):
            os.rmdir(source)
            os.symlink(tmp_path / "precious", source)
        rename(source, target)

    monkeypatch.setattr(os, "rename", swap_then_rename)
    remove_tree(str(tmp_path / "scratch/task"))
    assert (tmp_path / "precious/file").exists() and os.listdir(tmp_path / "scratch") == []


def test_a_task_cannot_escape_its_time_limit_by_stopping_its_shepherd(site):
    """It can signal it only while the spawn is still under way, which is a race."""
    jobs = [site.sh("ann", "while kill -STOP $PPID; do :; done; exec sleep 1000", time="1s", grace="0s") for _ in "ab"]
    assert {job.wait(30).reason for job in jobs} <= {"timeout", "node-lost"}

    job = site.sh("ann", "sleep 0.5; kill -STOP $PPID; echo $? $PPID > told; exec sleep 1000", time="2s", grace="0s")
    status, shepherd = until(lambda: lines(site.work / "told"))[0].split()
    assert status != "0"
    os.kill(int(shepherd), signal.SIGSTOP)
    assert job.wait(30).reason == "timeout"


def test_a_shepherd_serves_one_user_in_its_life(site):
    shepherds = [output_of(site.sh(user, "echo $PPID")) for user in ("ann", "bob") * 3]
    assert not {*shepherds[::2]} & {*shepherds[1::2]}


def test_an_admins_exec_runs_as_the_jobs_owner_and_a_terminal_is_the_users(site):
    job = site.sh("ann", "sleep 1000")
    until(lambda: job.show().state == "running")
    assert output_of(site.admin.exec(job.id, ["/usr/bin/id", "-un"])) == "ann\n"
    env = {"DIBS_TOKEN": site.token_of("bob"), "DIBS_URL": f"https://{site.address}"}
    script = "stat -c %U $(tty); env | grep -c DIBS_TOKEN; read line; echo $line"
    shown = site.dibs("run", "--pty", "--cwd", "/", "sh", "-c", script, env=env, input="typed\n").stdout
    assert [word for word in shown.split() if word != "typed"] == ["bob", "0"]


def test_big_output_is_followed_from_another_machine_at_the_readers_pace(site):
    job, scheduler = site.sh("ann", "head -c 200M /dev/zero"), site.scheduler()
    before, chunks = scheduler.memory_info().rss, site.client("ann").output(job, follow=True)
    read = len(next(chunks).data)
    job.wait()  # The reader has stalled, and the task is not held up.
    assert scheduler.memory_info().rss - before < 50 << 20
    assert read + sum(len(chunk.data) for chunk in chunks) == 200 << 20
    next(Path(site.folder, "a").glob(f"logs/*/{job.id}.*")).unlink()


def test_a_script_and_its_files_have_only_its_users_rights(site):
    (site.work / "secret").touch(0o600)

    def run(**files):
        (spec,) = site.client("ann").specs([{"command": ["job"], "cwd": site.work, "env": {"PATH": os.defpath}}])
        spec.script, spec.patterns = b'#!/bin/sh\nstat -c "%U %a" "$0" "$DIBS_LOCK_FILE"\n', Patterns(**files)
        return site.client("ann").submit_specs([spec])[0]

    job = run(stdout="out-{job}")
    assert output_of(job) == "ann 700\n" * 2 and (site.work / f"out-{job.id}").stat().st_uid == UIDS["ann"]
    for stream in ("stdin", "stdout", "stderr"):
        assert "Permission denied" in run(**{"stdout": os.devnull, stream: "secret"}).wait().message
