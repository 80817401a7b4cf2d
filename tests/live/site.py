"""A real shared cluster: a coordinator on loopback, and root agents that join it over TLS.

The services see two more Unix users, through a mount namespace; the machine's own user database is untouched.
"""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import dibs
from dibs.personal import lifecycle
from dibs.personal.home import Home
from dibs_shared.tokens import parse_token
from tests.harness import DIBS, until

UIDS, LAB = {"ann": 61001, "bob": 61002, "boss": 61003}, 61100
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@contextmanager
def acting_as(user):
    """A Unix socket tells its peer the effective user at the time of connecting."""
    os.seteuid(UIDS[user])
    try:
        yield
    finally:
        os.seteuid(0)


class Site:
    def __init__(self, *options, listen="127.0.0.1", wrapper=()):
        self.folder = Path(tempfile.mkdtemp(dir="/var/tmp", prefix="dibs-test-"))
        self.folder.chmod(0o755)
        self.work, self.home, self.socket = self.folder / "work", Home(self.folder / "head"), self.folder / "api.sock"
        self.work.mkdir()
        self.work.chmod(0o1777)
        users = "".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in UIDS.items())
        groups = "".join(f"{name}:x:{uid}:\n" for name, uid in UIDS.items()) + f"lab:x:{LAB}:ann\nstaff2:x:61101:boss\n"
        for name, more in (("passwd", users), ("group", groups)):
            (self.folder / name).write_text(Path("/etc", name).read_text() + more)
            (self.folder / name).chmod(0o644)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("DIBS_")}
        self.options = ["--socket", self.socket, "--listen", listen, "--admins", "@staff2", *options]
        self.wrapper, self.services, self._clients = wrapper, {}, {}
        self.admin = dibs.Client(url=f"unix:{self.socket}")
        self.start_coordinator()
        self.join_token = self.admin.create_token(node="")
        self.address = parse_token(self.join_token).address

    def _start(self, name, words, wrapper=(), before="", env=None):
        mounts = "".join(f"mount --bind {self.folder}/{file} /etc/{file}; " for file in ("passwd", "group"))
        command = [*wrapper, "unshare", "--mount", "sh", "-ec", f'{mounts}{before}\nexec "$@"', "sh", *DIBS, *words]
        with (self.folder / f"{name}.log").open("ab") as log:
            self.services[name] = subprocess.Popen(command, env=self.env | (env or {}), stdout=log, stderr=log, cwd="/")
        return self.services[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def start_coordinator(self):
        service = self._start("head", ["coordinator", *self.options], self.wrapper, env={"DIBS_HOME": self.home.path})
        until(lambda: lifecycle.health(self.home) or service.poll() is not None)
        assert service.poll() is None, self.log("head")

    def start_agent(self, name, *options, token=None, wait=True, **how):
        words = ["agent", "--join", token or self.join_token, "--name", name, "--folder", self.folder / name, *options]
        service = self._start(name, words, **how)
        if wait:
            until(lambda: self.states().get(name, "silent") != "silent" or service.poll() is not None)
            assert service.poll() is None, self.log(name)
        return service

    def states(self):
        return {node.name: node.state for node in self.admin.nodes()}

    def stop(self, name):
        self.services[name].terminate()
        self.services.pop(name).wait()

    def scheduler(self):
        return psutil.Process(until(lambda: lifecycle.health(self.home)).pid)

    def token_of(self, user):
        return self.admin.create_token(user)

    def client(self, user):
        if user not in self._clients:
            self._clients[user] = dibs.Client(token=self.token_of(user))
        return self._clients[user]

    def sh(self, user, script, **options):
        return self.client(user).submit(
            ["sh", "-c", script], **{"cwd": self.work, "env": {"PATH": os.defpath}} | options
        )

    def dibs(self, *words, status=0, env=None, **options):
        env = self.env | (env if env is not None else {"DIBS_URL": f"unix:{self.socket}"})
        done = subprocess.run([*DIBS, *map(str, words)], env=env, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        return done

    def json(self, *words):
        return json.loads(self.dibs(*words, "--json").stdout)

    def clear(self):
        if jobs := self.admin.ls():
            self.admin.cancel(jobs)
            self.admin.wait(jobs, timeout=60)

    def close(self):
        try:
            self.clear()
        finally:
            for name in reversed(list(self.services)):
                self.stop(name)
            shutil.rmtree(self.folder)
