"""`dibs install`: the system's services, from the units in deploy/."""

import os
import pwd
import subprocess
import sys
from importlib import resources
from pathlib import Path
from typing import Any

import click

from dibs import configfile, finding
from dibs.cli.main import complain
from dibs.cli.params import given, params_for
from dibs.cli.services import ROOT_AGENTS_FOLDER, read_token
from dibs.client import Client
from dibs_shared.errors import BadInput, Conflict, Denied, DibsError
from dibs_shared.options import Options, flag_of
from dibs_shared.services import AGENT_OPTIONS, COORDINATOR_OPTIONS, OFFER_OPTIONS, PERSONAL_OPTIONS
from dibs_shared.tokens import Token, parse_token

SYSTEM_USER, SYSTEM_HOME = "dibs", "/var/lib/dibs"
_UNITS, _USUAL_COMMAND = Path("/etc/systemd/system"), "/usr/local/bin/dibs"
_FOR_THE_HEAD = (*PERSONAL_OPTIONS, "admins", "allow_root")
_FOR_A_NODE = (*OFFER_OPTIONS, "name", "folder")


@click.command(params=params_for(COORDINATOR_OPTIONS, _FOR_THE_HEAD) + params_for(AGENT_OPTIONS, _FOR_A_NODE))
@click.option(
    "--join", metavar="TOKEN", help="Make this machine a node of that cluster, instead of a head. - reads it."
)
def install(join: str | None, **flags: Any) -> None:
    """Make this machine the head of a shared cluster, or one of its nodes. It needs root and systemd.

    Run it again to change a setting, or after an upgrade of dibs. Running tasks go on.

    \b
    Examples:
      sudo dibs install --admins @sudo
      sudo dibs install --join - --keep-mem 4G
    """
    flags = given(flags)
    is_node = bool(join) or os.path.exists(finding.AGENT_FILE)
    is_head = not join and (os.path.exists(finding.COORDINATOR_FILE) or not is_node)
    for_node = {name: flags.pop(name) for name in (*_FOR_A_NODE, *["address"] * (not is_head)) if name in flags}
    if for_node and not is_node:
        raise BadInput(f"{flag_of(min(for_node))} is an option of a node, and goes with --join.")
    if flags and not is_head:
        raise BadInput(f"{flag_of(min(flags))} is an option of the head node. Give it there, without --join.")
    for_head, for_node = COORDINATOR_OPTIONS.read_all(flags), AGENT_OPTIONS.read_all(for_node)
    if os.geteuid():
        raise Denied("Installing services needs root. Use sudo; or `dibs up` for a cluster of your own.")
    if not os.path.isdir("/run/systemd/system"):
        raise Conflict("This machine does not run systemd. docs/admin.md says how to start the services by hand.")
    os.umask(0o022)
    os.makedirs(os.path.dirname(finding.AGENT_FILE), exist_ok=True)
    if is_head:
        _install_the_head(for_head)
    if is_node:
        _install_a_node(for_node, read_token(join))


def _install_the_head(values: dict[str, Any]) -> None:
    for name in values.get("admins", ()):
        if subprocess.run(
            ["getent", *(("group", name[1:]) if name[0] == "@" else ("passwd", name))], capture_output=True
        ).returncode:
            raise BadInput(f"--admins: this machine has no {'group' if name[0] == '@' else 'user'} {name.lstrip('@')}.")
    try:
        pwd.getpwnam(SYSTEM_USER)
    except KeyError:
        _run("systemd-sysusers", "--inline", f'u {SYSTEM_USER} - "dibs coordinator" {SYSTEM_HOME}')
    _check_others_can_run_dibs()
    _start("dibs-coordinator", finding.COORDINATOR_FILE, COORDINATOR_OPTIONS, values)
    client = Client(url=f"unix:{finding.SYSTEM_SOCKET}")
    if any(token.kind == "node" for token in client.tokens()):
        complain("The coordinator has been restarted. `dibs token create --node` makes a token for more servers.")
        return
    token = client.create_token(node="")
    complain(f"The coordinator serves at {parse_token(token).address}. Its settings are in {finding.COORDINATOR_FILE}.")
    complain("Within a day, run `sudo dibs install --join -` on each server that is to run jobs, and paste this:")
    print(token)


def _check_others_can_run_dibs() -> None:
    import dibs

    trial = ["systemd-run", "--quiet", "--wait", "--collect", f"--uid={SYSTEM_USER}", "--property=ProtectHome=yes"]
    if subprocess.run([*trial, "test", "-x", sys.executable, "-a", "-r", dibs.__file__]).returncode:
        raise Conflict(
            f"The coordinator runs as the user {SYSTEM_USER}, who cannot use the dibs in {sys.prefix}. "
            "Install it outside any home, as with: python3 -m venv /opt/dibs && /opt/dibs/bin/pip install ."
        )


def _install_a_node(values: dict[str, Any], join: Token | None) -> None:
    from dibs_agent import identity, joining

    saved = configfile.read(finding.AGENT_FILE, AGENT_OPTIONS) if os.path.exists(finding.AGENT_FILE) else {}
    folder = Path(saved.get("folder") or values.get("folder") or ROOT_AGENTS_FOLDER)
    if saved and any(values.get(key, saved.get(key)) != saved.get(key) for key in ("name", "folder")):
        raise Conflict(f"This machine is the node {saved.get('name')}, in {folder}. Neither can be changed.")
    if join:
        os.umask(0o077)
        identity.claim_folder(folder := folder.resolve())
        values |= {"name": joining.join(folder, values.get("name", saved.get("name")), join)}
        os.umask(0o022)
    _write_unit("dibs-tasks")
    _start("dibs-agent", finding.AGENT_FILE, AGENT_OPTIONS, values | {"folder": str(folder)})
    complain(f"Node {(saved | values).get('name')} is running. Its settings are in {finding.AGENT_FILE}.")


def _shipped(name: str) -> str:
    return resources.files("dibs").joinpath("deploy", name).read_text()


def _write_unit(name: str) -> None:
    command = f'"{sys.executable.replace("%", "%%")}" -I -m dibs'
    (_UNITS / f"{name}.service").write_text(_shipped(f"{name}.service").replace(_USUAL_COMMAND, command))


def _start(name: str, path: str, options: Options, values: dict[str, Any]) -> None:
    """Settings that keep the service from starting are taken back."""
    before = Path(path).read_bytes() if os.path.exists(path) else None
    has_changed = configfile.update(path, options, values, _shipped(os.path.basename(path)), mode=0o644)
    _write_unit(name)
    systemctl("enable", name)
    systemctl("daemon-reload")
    try:
        systemctl("restart", name)
    except DibsError:
        if before is None:
            os.unlink(path)
            systemctl("disable", name)
            systemctl("stop", name)
        elif has_changed:
            Path(path).write_bytes(before)
            systemctl("restart", name)
        raise


def systemctl(verb: str, unit: str = "") -> None:
    try:
        _run("systemctl", "--quiet", verb, *[unit] * bool(unit))
    except DibsError:
        if "start" not in verb:
            raise
        log = subprocess.run(["journalctl", "-u", unit, "-n", "30", "-o", "cat"], capture_output=True, text=True)
        said = [line.removeprefix("dibs: ") for line in log.stdout.splitlines() if line.startswith("dibs: ")]
        raise DibsError(f"{unit} did not start. {' '.join(said[-1:])} `journalctl -u {unit}` has more.") from None


def _run(*command: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise DibsError(f"`{' '.join(command)}` failed: {' '.join(done.stderr.split())}")
