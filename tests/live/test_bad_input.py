"""Each mistake gets one message, and makes no job."""

import pytest

import dibs


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("submit --mem 4 -- true", "--mem: 4 has no unit. Write 4M or 4G."),
        ("run --cpus 9999 -- true", "the largest node has 2 CPUs. Lower --cpus."),
        ("submit --mem 900T -- true", "Lower --mem."),
        ("submit --cpus nan -- true", "--cpus"),
        ("submit --time 45 -- true", "--time: 45 has no unit"),
        ("submit --after 999999999 -- true", "--after: There is no job 999999999"),
        ("submit --after 1.2 -- true", "not the id of a whole job"),
        ("submit --cwd nowhere -- true", "--cwd: there is no folder"),
        ("submit --array 1-20000000 -- true", "the limit is 10,000,000"),
        ("submit --array 1-2 --output log -- true", "Put {} in it"),
        ("submit --each nothing -- true", "Cannot read nothing"),
        ("submit --signal LOUD -- true", "'LOUD' is not a signal"),
        ("submit --output /dev/stdout -- true", "Leave it out"),
        ("submit --env CUDA_VISIBLE_DEVICES=0 -- true", "--gpus"),
        ("submit --env A -- true", "A=1"),
        ("submit --cpu 2 -- true", "--cpus"),
        ("submit", "command: there is none"),
        ("submit -f broken.yaml", "broken.yaml, line 2: 'memory' is not a job option. Did you mean 'mem'?"),
        ("show twelve", "is not a job's id"),
        ("wait 999999999", "There is no job 999999999"),
        ("cancel", "Say which jobs"),
    ],
)
def test_a_mistake_exits_with_2_and_one_line(cluster, tmp_path, words, expected):
    (tmp_path / "broken.yaml").write_text("command: [true]\nmemory: 1G\n")
    before = cluster.client.page(limit=1, all=True).total
    done = cluster.dibs(*words.split(), status=2)
    assert expected in done.stderr and done.stderr.count("\n") == 1 and done.stdout == ""
    assert cluster.client.page(limit=1, all=True).total == before


@pytest.mark.parametrize(
    ("words", "status", "expected"),
    [
        (["no-such-program"], 127, "no-such-program. Check its spelling"),
        (["echo hi | wc"], 127, "There is no shell"),
        (["./plain"], 126, "chmod +x"),
        (["./headless"], 126, "#!/bin/sh"),
        (["./windows"], 127, "Windows line ends"),
        (["./marked"], 126, "byte order mark"),
        (["--output", "plain/log", "true"], 1, "plain/log"),
    ],
)
def test_a_start_that_fails_says_why(cluster, tmp_path, words, status, expected):
    (tmp_path / "plain").write_text("text")
    scripts = {"headless": b"echo hi\n", "windows": b"#!/bin/sh\r\necho hi\r\n", "marked": b"\xef\xbb\xbf#!/bin/sh\n"}
    for name, text in scripts.items():
        (tmp_path / name).write_bytes(text)
        (tmp_path / name).chmod(0o700)
    message = cluster.dibs("run", *words, status=status).stderr
    assert expected in message and "start-failed" in message and message.count("\n") == 1


def test_a_folder_that_vanishes_fails_the_job_by_name(client, tmp_path):
    job = client.submit(["true"], cwd="later", hold=True)
    job.release()
    ended = job.wait()
    assert ended.reason == "start-failed" and f"{tmp_path}/later" in ended.message


def test_output_that_cannot_be_written_fails_the_job(client):
    assert client.submit(["echo", "hi"], output="/dev/full").wait().reason == "disk"


@pytest.mark.parametrize("bad", [{"cpus": 9999}, {"after": 999999999}, {"mem": 4}, {"command": "ls -l"}])
def test_one_bad_job_in_a_batch_makes_none(client, bad):
    with pytest.raises(dibs.BadInput):
        client.submit_many([{"command": ["true"], "name": "half"}, {"command": ["true"]} | bad])
    assert client.ls(all=True, name="half") == []


def test_one_bad_id_changes_no_job(client):
    job = client.submit(["true"], hold=True)
    with pytest.raises(dibs.NotFound):
        client.cancel([job, 999999999])
    assert job.show().state == "held"


def test_an_unreachable_url_is_an_error_and_starts_nothing(fresh, tmp_path):
    done = fresh.dibs("run", "true", env={"DIBS_URL": f"unix:{tmp_path}/none.sock"}, status=1)
    assert "Check DIBS_URL" in done.stderr
    assert not (tmp_path / "home").exists()
