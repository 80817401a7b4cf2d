"""Commands that start and stop the cluster. The only place where the client reaches the other packages."""

import itertools
import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from dibs.cli.main import complain
from dibs.cli.params import params_for
from dibs.client import Client
from dibs.personal import lifecycle, locks
from dibs.personal.home import SOCKET_NAME, Home
from dibs.personal.keeper import GAVE_UP
from dibs_shared import api
from dibs_shared.errors import BadInput, Conflict, DibsError, StoreFailure, Unreachable
from dibs_shared.options import flag_of
from dibs_shared.services import AGENT_OPTIONS, AgentSettings
from dibs_shared.units import count_of, format_size


def _personal_home() -> Home:
    if os.environ.get("DIBS_URL"):
        raise BadInput("DIBS_URL names another cluster, and this command is for a personal one. Unset it.")
    return Home()


@click.command()
def up(**options: Any) -> None:
    """Start a personal cluster on this machine, in the background.

    \b
    Example:
      dibs up --keep-cpus 2 --keep-mem 4G
    """
    home = _personal_home()
    words = [word for name, value in AGENT_OPTIONS.read_all(options).items() for word in (flag_of(name), str(value))]
    if words and lifecycle.is_kept(home) and not set(words) <= set(Path(home.wanted).read_text().split()):
        raise Conflict("The cluster is up already, with other options. Run `dibs down` first.")
    lifecycle.up(home, agent_words=words)
    for node in Client().nodes():
        has = f"{count_of(node.cpus, 'CPU')}, {format_size(node.mem)}, {node.enforcement}"
        complain(f"Node {node.name} is {node.state}: {has}.")
    if notice := Path(home.notice).read_text():
        complain(notice)


@click.command()
@click.option("--force", is_flag=True, help="Cancel the running tasks first.")
def down(force: bool) -> None:
    """Stop the personal cluster. Waiting jobs are kept for the next start.

    \b
    Example:
      dibs down --force
    """
    home, client = _personal_home(), Client()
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


def _serve(home: Home, lock: str, what: str, serve: Callable[[], None]) -> int:
    logging.basicConfig(format=f"%(asctime)s {what}: %(message)s")
    for package in ("dibs_agent", "dibs_coordinator"):
        logging.getLogger(package).setLevel(logging.INFO)
    os.umask(0o077)
    home.create()
    if not locks.take(home.lock(lock)):
        holder = locks.holder(home.lock(lock))
        raise Conflict(f"The {what} of {home.path} is already running on {os.uname().nodename}, as process {holder}.")
    try:
        lifecycle.claim(home)
        serve()
    except DibsError as error:
        complain(str(error))
        with suppress(OSError):
            Path(home.last_error).write_text(str(error))
        return GAVE_UP
    return 0


@click.command()
@click.option("--seed", type=int, default=0, help="For breaking ties between nodes. Default 0.")
def coordinator(seed: int) -> int:
    """Run the coordinator in the foreground.

    \b
    Example:
      DIBS_HOME=/srv/dibs dibs coordinator
    """
    from dibs_coordinator.service import supervisor

    home = _personal_home()
    serve = partial(supervisor.run, Path(home.folder), SOCKET_NAME, seed)
    # Ray's exit handlers would spend seconds calling the processes that are gone.
    os._exit(_serve(home, "coordinator", "coordinator", serve))


@click.command()
@click.option("--name", metavar="NAME", help="The node's name. Default: the host's.")
def agent(name: str | None, **options: Any) -> int:
    """Run an agent in the foreground. Its tasks outlive it.

    \b
    Example:
      dibs agent --name upper --cpus 8-15
    """
    from dibs_agent import uplink

    if name is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.ASCII):
        raise BadInput("--name: use up to 63 letters, digits, dots, dashes and underscores.")
    home = _personal_home()
    folder = Path(home.agent_folder(name))
    settings = AgentSettings(**AGENT_OPTIONS.read_all(options))

    def serve() -> None:
        folder.mkdir(exist_ok=True)
        uplink.run(folder, Path(home.socket), name, settings)

    return _serve(home, folder.name, "agent", serve)


for _command in (up, agent):
    _command.params += params_for(AGENT_OPTIONS, AGENT_OPTIONS)
