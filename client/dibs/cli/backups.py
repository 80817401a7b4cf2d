"""`dibs backup` and `dibs restore`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import click

from dibs import finding
from dibs.cli import display
from dibs.cli.installing import SYSTEM_HOME, SYSTEM_USER, systemctl
from dibs.cli.main import complain
from dibs.client import Client
from dibs.personal import lifecycle, locks
from dibs.personal.home import Home
from dibs_shared.errors import BadInput, Conflict, Denied
from dibs_shared.units import count_of, format_size


@click.command()
@click.argument("file")
def backup(file: str) -> None:
    """Copy the store to FILE, while the cluster runs. It holds jobs' environments and the cluster's key.

    \b
    Example:
      dibs backup /safe/dibs-$(date +%F).db
    """
    Client().backup(file)
    if sys.stderr.isatty():
        complain(f"Wrote {format_size(os.path.getsize(file))} to {file}.")


@click.command()
@click.argument("file")
def restore(file: str) -> int:
    """Put a backup in the store's place, on the head node. Running tasks go on, and other unfinished jobs are held.

    \b
    Example:
      dibs restore /safe/dibs-2027-01-02.db
    """
    from dibs_coordinator.service import backups

    backups.examine(Path(file))
    if os.path.exists(finding.COORDINATOR_FILE) and not os.environ.get("DIBS_HOME"):
        return _restore_the_systems(file)
    if (home := (place := finding.find(None, None, None)).home) is None:
        raise BadInput(f"Commands go to {place.name}. Restore that on its head node, as its user, with its DIBS_HOME.")
    os.umask(0o077)
    home.create()
    lifecycle.claim(home)
    was_up = os.path.exists(home.wanted)
    with locks.held(home.lock("start")):  # Else any command would bring the cluster back meanwhile.
        if was_up:
            lifecycle.stop(home, for_good=False)
        if pid := locks.holder(home.lock("coordinator")):
            raise Conflict(f"The coordinator is running, as process {pid}. Stop it first; its tasks go on.")
        outcome = backups.put_back(Path(file), Path(home.folder))
        _set_another_clusters_agent_aside(home, outcome.cluster)
    complain(
        f"Restored the backup of {display.moment(outcome.taken_at)} to {home.store}. The next id is {outcome.next_job}."
    )
    if outcome.kept:
        complain(f"The store that was there is kept as {outcome.kept}.")
    if outcome.unfinished:
        jobs = count_of(outcome.unfinished, "job")
        complain(f"{jobs} had not ended. Those that no agent accounts for are held; see `dibs ls`.")
    if was_up:
        lifecycle.up(home)
    return 0


def _set_another_clusters_agent_aside(home: Home, cluster: str) -> None:
    """A cluster that was started here since has bound the agent's journal to itself."""
    folder = Path(home.agent_folder(None))
    identity = folder / "identity.json"
    if identity.exists() and json.loads(identity.read_bytes()).get("cluster") not in (None, cluster):
        folder.rename(f"{folder}.before-{time.strftime('%Y%m%d-%H%M%S')}")


def _restore_the_systems(file: str) -> int:
    """As the coordinator's user, since root must not write where that user could have laid links."""
    if os.geteuid():
        raise Denied("Restoring this machine's shared cluster needs root. Use sudo.")
    systemctl("stop", "dibs-coordinator")
    with open(file, "rb") as source:
        copy = f"{SYSTEM_HOME}/backup.restoring"
        script = f'umask 077; cat > {copy} && "$0" -P -m dibs restore {copy}; status=$?; rm -f {copy}; exit $status'
        user = {"user": SYSTEM_USER, "group": SYSTEM_USER, "extra_groups": []}
        env = {"DIBS_HOME": SYSTEM_HOME, "PATH": os.defpath}
        done = subprocess.run(["sh", "-c", script, sys.executable], stdin=source, env=env, cwd="/", **user)  # type: ignore[call-overload]
    systemctl("start", "dibs-coordinator")
    return int(done.returncode)
