"""`dibs up` and `dibs down`."""

import itertools
import os
import time
from pathlib import Path
from typing import Any

import click

from dibs import configfile, finding
from dibs.cli.main import complain
from dibs.cli.params import params_for
from dibs.client import Client
from dibs.personal import lifecycle, locks
from dibs.personal.home import Home
from dibs_shared import api
from dibs_shared.errors import BadInput, Conflict, DibsError, StoreFailure, Unreachable
from dibs_shared.options import flag_of
from dibs_shared.services import AGENT_OPTIONS, COORDINATOR_OPTIONS, OFFER_OPTIONS, PERSONAL_OPTIONS
from dibs_shared.units import count_of, format_size

_NODES_NAMED = 10


def personal_home() -> Home:
    if os.environ.get("DIBS_URL"):
        raise BadInput("DIBS_URL names another cluster, and this command is for a personal one. Unset it.")
    return Home()


@click.command(params=params_for(AGENT_OPTIONS, OFFER_OPTIONS) + params_for(COORDINATOR_OPTIONS, PERSONAL_OPTIONS))
def up(**options: Any) -> None:
    """Start a personal cluster on this machine, in the background.

    --listen and the options after it are remembered, and can be changed while jobs run. `none` takes one away.

    \b
    Examples:
      dibs up --keep-cpus 2 --keep-mem 4G
      dibs up --listen 0.0.0.0 --keep-logs 30d
    """
    home, offer = personal_home(), AGENT_OPTIONS.read_all({name: options.pop(name) for name in OFFER_OPTIONS})
    words = [word for name, value in offer.items() for word in (flag_of(name), "".join(str(value).split()))]
    if words and lifecycle.is_kept(home) and not _by_flag(words) <= _by_flag(Path(home.wanted).read_text().split()):
        raise Conflict("The cluster is up already, with other options. Run `dibs down` first.")
    if settings := COORDINATOR_OPTIONS.read_all(options):
        _start_with(home, settings, words)
    else:
        lifecycle.up(home, agent_words=words)
    for node in Client(home=home.path).nodes()[:_NODES_NAMED]:
        has = f"{count_of(node.cpus, 'CPU')}, {format_size(node.mem)}, {node.enforcement}"
        complain(f"Node {node.name} is {node.state}: {has}.")
    if notice := Path(home.notice).read_text():
        complain(notice)
    others = finding.login_file(), finding.COORDINATOR_FILE, finding.AGENT_FILE
    if any(map(os.path.exists, others)) and not os.environ.get("DIBS_HOME"):
        complain(f"Commands go to the shared cluster. To use this one: export DIBS_HOME={home.path}")


def _by_flag(words: list[str]) -> set[tuple[str, str]]:
    """A flag that is given twice has its last value."""
    return set(dict(zip(words[::2], words[1::2], strict=False)).items())


def _start_with(home: Home, settings: dict[str, Any], words: list[str]) -> None:
    """Settings that keep the cluster from starting are taken back."""
    home.create()
    path, was_up = Path(home.settings), lifecycle.is_kept(home)
    before = path.read_bytes() if path.exists() else b""
    with locks.held(home.lock("start")):
        if configfile.update(home.settings, COORDINATOR_OPTIONS, settings) and was_up:
            lifecycle.stop(home, for_good=False)
    try:
        lifecycle.up(home, agent_words=None if was_up else words)
    except DibsError:
        path.write_bytes(before)
        if was_up:
            lifecycle.up(home)
        raise


@click.command()
@click.option("--force", is_flag=True, help="Cancel the running tasks first.")
def down(force: bool) -> None:
    """Stop the personal cluster. Waiting jobs are kept for the next start.

    \b
    Example:
      dibs down --force
    """
    home = personal_home()
    client = Client(home=home.path)
    home.check_owner()
    if not os.path.exists(home.wanted) and locks.holder(home.lock("coordinator")) is None:
        complain(f"No cluster is up in {home.path}.")
        return
    try:
        # The pause lapses by itself, so it is asked for until nothing runs.
        for look in itertools.count():
            if not (running := client.transport.call("POST", "/v1/shutdown", api.Ids, api.Shutdown(force)).ids):
                break
            if not any(node.tasks for node in client.nodes() if node.state != "silent") and not _agent_due(home):
                break
            if look == 20:
                complain(f"Waiting for {count_of(len(running), 'job')} to stop, at most for the grace.")
            time.sleep(0.05)
    except (Unreachable, StoreFailure) as error:
        if not force:
            raise Conflict(f"{error} `dibs down --force` stops the cluster regardless.") from None
        complain("The running tasks, if any, could not be cancelled, and go on.")
    lifecycle.stop(home)


def _agent_due(home: Home) -> bool:
    """Whether the keeper is about to bring back an agent that can stop its tasks."""
    health = lifecycle.health(home)
    return lifecycle.is_kept(home) and not (health and health.nodes_up)
