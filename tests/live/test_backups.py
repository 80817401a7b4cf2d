"""`dibs backup`, `dibs restore`, and stores from before."""

import os
import threading
from pathlib import Path

from dibs.personal import lifecycle
from tests.harness import Cluster, gated, is_alive, lines, until


def test_a_backup_is_whole_though_jobs_run_meanwhile(cluster, tmp_path):
    cluster.client.submit_many({"command": ["true", "x" * 5000], "hold": True} for _ in range(2000))
    busy = cluster.client.submit(["true"], array="1-1000000")
    copies = [threading.Thread(target=cluster.client.backup, args=(tmp_path / name,)) for name in "ab"]
    for copy in copies:
        copy.start()
    cluster.dibs("backup", "c", status=0)
    for copy in copies:
        copy.join()
    assert busy.show().state == "running"
    for name in "abc":
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
        said = Cluster(tmp_path / f"home-{name}").dibs("restore", name, status=0).stderr
        assert "2,001 jobs had not ended" in said


def test_a_restore_reruns_nothing_on_a_guess(fresh, tmp_path):
    client = fresh.up().client

    def job(name, gate, **options):
        return client.submit(gated(gate, f"echo {name} >> starts; echo $$ > {name}.pid"), **{"cpus": 0.25} | options)

    done = job("done", ".")
    done.wait()
    goes_on, ends_unseen = job("goes-on", "gate"), job("ends-unseen", "early", retries=3)
    ran_since, runs_now, waits = (
        job("ran-since", ".", hold=True),
        job("runs-now", "gate", hold=True, volume="v:1M"),
        job("waits", ".", hold=True),
    )
    until(lambda: goes_on.show().state == ends_unseen.show().state == "running")
    fresh.dibs("backup", "copy", status=0)

    (tmp_path / "early").touch()
    client.release([ran_since, runs_now])
    client.wait([ran_since, ends_unseen])
    unknown = job("unknown", "gate", cpus=1)
    until(lambda: unknown.show().state == runs_now.show().state == "running")
    until(lambda: len(os.listdir(f"{fresh.home.agent_folder(None)}/shepherds")) < 5)
    lifecycle.stop(fresh.home, for_good=False)
    for path in Path(fresh.home.folder).glob("store.db*"):
        if path.suffix != ".id":
            path.unlink()
    assert "missing or empty" in fresh.dibs("ls", status=1).stderr

    fresh.dibs("restore", "copy", status=0)
    until(lambda: runs_now.show().state == "running")
    assert [(job.show().state, job.show().reason) for job in (ran_since, waits)] == [("held", "restored")] * 2
    assert ends_unseen.show().state in ("held", "succeeded") and done.show().state == "succeeded"
    assert "may have run since" in fresh.dibs("why", waits.id, status=0).stdout
    assert [stray.job for stray in client.nodes()[0].strays] == [unknown.id]
    assert "1 task that the store does not know" in fresh.dibs("nodes", status=0).stdout
    assert "It still runs on node" in fresh.dibs("show", unknown.id, status=2).stderr
    assert is_alive(lines(tmp_path / "unknown.pid")[0])
    needs_its_cpu = client.submit(["true"], cpus=1)
    assert needs_its_cpu.id > unknown.id and needs_its_cpu.show().reason == "cpus"

    assert client.cancel(unknown) == [unknown.id]
    until(lambda: not is_alive(lines(tmp_path / "unknown.pid")[0]))
    (tmp_path / "gate").touch()
    waits.release()
    assert {one.state for one in client.wait([goes_on, runs_now, waits, needs_its_cpu])} == {"succeeded"}
    assert (
        sorted(lines(tmp_path / "starts")) == sorted({*lines(tmp_path / "starts")})
        and len(lines(tmp_path / "starts")) == 7
    )
    until(lambda: not client.nodes()[0].strays)


def test_a_bad_backup_changes_nothing_and_a_good_one_keeps_the_old_store_and_its_revocations(fresh, tmp_path):
    token = fresh.client.create_token("someone")
    fresh.dibs("backup", "copy", status=0)
    fresh.client.revoke_tokens([token])
    whole = (tmp_path / "copy").read_bytes()
    scheduler = fresh.process("scheduler")
    for name, data in {"cut": whole[:-5000], "text": b"hello" * 999, "empty": b""}.items():
        (tmp_path / name).write_bytes(data)
        assert "Nothing was changed" in fresh.dibs("restore", name, status=2).stderr
    assert "No such file" in fresh.dibs("restore", "absent", status=2).stderr and scheduler.is_running()

    ids = []
    for _ in range(2):
        kept = fresh.dibs("restore", "copy", status=0).stderr.split("kept as ")[1].split(".\n")[0]
        ids.append(fresh.client.submit(["true"]).wait().id)
        assert Path(kept).exists() and fresh.client.tokens() == []
    assert ids[0] < ids[1]
