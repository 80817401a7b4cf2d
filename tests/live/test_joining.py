"""Tokens, logins, and machines that join."""

import json
import os
import socket
import sqlite3
import subprocess
from pathlib import Path

import pytest

import dibs
from dibs import finding
from dibs_shared.tokens import parse_token
from tests.harness import DIBS, until
from tests.live.site import needs_root

# Root's files are then the user's own, so the test's Python can still be run.
WITHOUT_ROOT = ["unshare", "--user", "--map-user=nobody", "--map-group=nogroup"] * (os.geteuid() == 0)


def test_a_personal_cluster_takes_another_machine_without_root(tmp_path):
    def command(home, *words):
        return {"args": [*WITHOUT_ROOT, *DIBS, *words], "env": os.environ | {"DIBS_HOME": str(tmp_path / home)}}

    def run(*words, status=0, env=None):
        how = command("head", *words)
        done = subprocess.run(how["args"], env=how["env"] | (env or {}), capture_output=True, text=True, input="")
        assert done.returncode == status, done.stderr
        return done

    made = run("token", "create", "--node")
    agent = subprocess.Popen(**command("other", "agent", "--join", made.stdout, "--name", "other"))
    try:
        assert "dibs up --listen" in made.stderr and made.stdout.count("\n") == 1
        until(lambda: len(json.loads(run("nodes", "--json").stdout)) == 2)
        run(
            "submit", "--node", "other", "sh", "-c", f"echo $DIBS_NODE; until [ -e {tmp_path}/gate ]; do sleep .1; done"
        )
        until(lambda: run("logs", "1").stdout == "other\n")

        assert "Cannot listen on 192.0.2.1" in run("up", "--listen", "192.0.2.1", status=1).stderr
        run("up", "--listen", "127.0.0.1", "--keep-logs", "30d")
        (tmp_path / "gate").touch()
        run("wait", "1")

        guest = {"DIBS_URL": "https://" + parse_token(made.stdout).address}
        guest["DIBS_TOKEN"] = run("token", "create", "--user", "daemon").stdout
        assert "owner alone" in run("submit", "true", env=guest, status=2).stderr
    finally:
        agent.terminate()
        agent.wait()
        run("down", "--force")


def test_a_login_is_saved_privately_used_and_forgotten(site, tmp_path):
    env, token = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": "", "XDG_STATE_HOME": ""}, site.token_of("ann")
    assert "not a whole token" in site.dibs("login", token[:-9], env=env, status=2).stderr
    assert "for machines" in site.dibs("login", site.join_token, env=env, status=2).stderr
    assert "You are ann" in site.dibs("login", env=env, input=f"{token[:70]}\r\n{token[70:]}\r\n").stderr
    assert (tmp_path / ".config/dibs/login").stat().st_mode & 0o777 == 0o600
    assert site.dibs("run", "--cwd", "/", "/usr/bin/id", "-un", env=env, input="").stdout == "ann\n"
    site.dibs("token", "revoke", token)
    assert "revoked" in site.dibs("submit", "true", env=env, status=1).stderr
    site.dibs("logout", env=env)
    assert "No cluster is up" in site.dibs("ls", env=env, status=1).stderr


def test_a_configured_cluster_that_does_not_answer_is_an_error_and_starts_nothing(tmp_path, monkeypatch):
    for name in ("DIBS_HOME", "DIBS_URL", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(finding, "_RESTART_SECONDS", 0)
    monkeypatch.setattr(finding, "SYSTEM_SOCKET", str(tmp_path / "api.sock"))
    for file, error in (("AGENT_FILE", "dibs login"), ("COORDINATOR_FILE", "systemctl status")):
        monkeypatch.setattr(finding, file, __file__)
        with pytest.raises(dibs.DibsError, match=error):
            dibs.Client().submit(["true"])
    assert os.listdir(tmp_path) == []


def test_nothing_is_sent_to_a_server_with_another_certificate(site):
    for token in map(parse_token, (site.token_of("ann"), site.join_token)):
        token.fingerprint = bytes(32)
        words = ["login", token] if token.kind == "user" else ["agent", "--join", token, "--folder", site.folder / "x"]
        assert "is not the coordinator that made" in site.dibs(*words, status=1, env={}).stderr


def test_the_port_speaks_only_tls(site):
    with socket.create_connection(tuple(site.address.split(":"))) as plain:
        plain.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        with pytest.raises(ConnectionError):
            if b"HTTP" not in plain.recv(999):
                raise ConnectionError


def test_the_store_has_no_tokens_secret(site, tmp_path):
    secrets = [parse_token(text).secret for text in (site.token_of("ann"), site.join_token)]
    site.admin.backup(tmp_path / "copy")
    assert not any(secret in (tmp_path / "copy").read_bytes() for secret in secrets)
    assert sqlite3.connect(tmp_path / "copy").execute("SELECT count(*) FROM tokens").fetchone()[0] >= 3


@needs_root
def test_a_nodes_name_is_its_own_until_an_admin_gives_it_away(site):
    def join_from_elsewhere(token, status):
        words = ["agent", "--join", token, "--name", "c", "--folder", site.folder / "elsewhere"]
        return site.dibs(*words, status=status, env={}).stderr

    first = site.start_agent("c")
    assert "dibs token create --node c" in join_from_elsewhere(site.join_token, 1)
    assert "is for the node d" in join_from_elsewhere(site.admin.create_token(node="d"), 1)
    assert "expired" in join_from_elsewhere(site.admin.create_token(node="", expires="0s"), 1)
    lives = {round(one.expires_at - one.created_at) for one in site.admin.tokens() if one.kind == "join"}
    assert max(lives) == 86400

    job = site.sh("ann", "until [ -e gate ]; do sleep 0.05; done", node="c")
    until(lambda: job.show().state == "running")
    site.dibs("token", "revoke", "--node", "c")
    assert first.wait(30) == 78 and "revoked" in site.log("c")
    assert job.show().reason == "node-silent"
    old = (site.folder / "c/identity.json").read_text()
    assert site.start_agent("c", wait=False).wait(30) == 1
    again = site.start_agent("c", token=site.admin.create_token(node="c"))
    assert "dibs1_" not in Path(f"/proc/{again.pid}/cmdline").read_text()
    assert json.loads(old)["credential"] not in (site.folder / "c/identity.json").read_text()
    Path(site.work, "gate").touch()
    assert job.wait().state == "succeeded"

    site.stop("c")
    until(lambda: site.states()["c"] == "silent")
    site.admin.remove_node("c")
    assert "c" not in {one.name for one in site.admin.tokens() if one.kind == "node"}


def test_a_root_agent_takes_no_folder_that_others_can_change_or_have_files_in(site):
    for name, mode, owner in (("theirs", 0o700, 61001), ("open", 0o1777, 0), ("used", 0o755, 0)):
        (folder := site.folder / name).mkdir()
        (folder / "file").touch()
        folder.chmod(mode)
        os.chown(folder, owner, 0)
        for path in (folder, folder / "below")[: 1 + bool(owner)]:
            assert (
                "--folder"
                in site.dibs("agent", "--join", "-", "--folder", path, status=2, input=site.join_token).stderr
            )


def test_a_node_of_another_cluster_is_refused_and_keeps_its_credential(site, cluster):
    site.start_agent("e")
    site.stop("e")
    before = json.loads((site.folder / "e/identity.json").read_text())["credential"]
    words = "agent", "--folder", site.folder / "e", "--join", cluster.client.create_token(node="")
    assert f"delete {site.folder}/e" in site.dibs(*words, status=1).stderr
    assert before in (site.folder / "e/identity.json").read_text()
    site.admin.remove_node("e")


def test_a_bad_token_or_a_login_never_leads_to_the_personal_cluster(site, tmp_path):
    env = {"HOME": str(tmp_path), "XDG_STATE_HOME": "", "DIBS_TOKEN": site.token_of("boss")}
    site.dibs("backup", tmp_path / "copy", env=env)
    assert "on its head node" in site.dibs("restore", tmp_path / "copy", env=env, status=2).stderr
    assert "DIBS_TOKEN" in site.dibs("submit", "true", env=env | {"DIBS_TOKEN": "lost"}, status=2).stderr
    assert os.listdir(tmp_path) == ["copy"]
