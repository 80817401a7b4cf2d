"""`dibs coordinator` and `dibs agent`."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from dibs import systemd
from dibs.cli.main import complain
from dibs.cli.params import given, params_for, read_secret
from dibs.cli.personal import personal_home
from dibs.personal import lifecycle, locks
from dibs.personal.home import Home
from dibs.personal.keeper import GAVE_UP
from dibs_shared.errors import BadInput, Conflict, DibsError, Unreachable
from dibs_shared.options import Options, flag_of
from dibs_shared.services import AGENT_OPTIONS, COORDINATOR_OPTIONS, AgentSettings, CoordinatorSettings
from dibs_shared.tokens import Token, parse_token

# Unlike root's home, it is where users can reach their scratch space.
ROOT_AGENTS_FOLDER = "/var/lib/dibs-agent"
config_option = click.option("--config", metavar="FILE", help="Options as YAML. Those given here override it.")


def _settings(options: Options, file: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    if file is None:
        return options.read_all(given(flags))
    from dibs import configfile

    return configfile.read(file, options) | options.read_all(given(flags))


def _begin(what: str, lock: str, where: str) -> None:
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(format=f"{stamp}{what}: %(message)s")
    for package in ("dibs_agent", "dibs_coordinator"):
        logging.getLogger(package).setLevel(logging.INFO)
    if not locks.take(lock):
        raise Conflict(
            f"The {what} of {where} is already running on {os.uname().nodename}, as process {locks.holder(lock)}."
        )


def _serve(home: Home | None, serve: Callable[[], None]) -> int:
    try:
        if home:
            lifecycle.claim(home)
        serve()
    except DibsError as error:
        complain(str(error))
        if isinstance(error, Unreachable):  # Worth another try.
            return error.exit_status
        if home:
            with suppress(OSError):
                Path(home.last_error).write_text(str(error))
        return GAVE_UP
    return 0


@click.command(params=params_for(COORDINATOR_OPTIONS, COORDINATOR_OPTIONS))
@config_option
def coordinator(config: str | None, **flags: Any) -> int:
    """Run the coordinator in the foreground. Its files are in DIBS_HOME.

    \b
    Example:
      DIBS_HOME=/srv/dibs dibs coordinator --listen 0.0.0.0:7464
    """
    from dibs_coordinator.service import supervisor

    home = personal_home()
    os.umask(0o077)
    home.create()
    _begin("coordinator", home.lock("coordinator"), home.path)
    file = config or (home.settings if os.path.exists(home.settings) else None)
    COORDINATOR_OPTIONS.read_all(given(flags))

    def serve() -> None:
        settings = CoordinatorSettings(**_settings(COORDINATOR_OPTIONS, file, flags))
        if settings.gateways != CoordinatorSettings().gateways and not settings.ray_address:
            raise BadInput("--gateways run on the machines of an existing Ray. Give --ray-address too.")
        if settings.socket and not os.path.exists(home.wanted):
            Path(home.served_to_all).touch()
        else:
            Path(home.served_to_all).unlink(missing_ok=True)
        if "JOURNAL_STREAM" not in os.environ:
            ways_in = " and ".join(filter(None, (settings.socket or home.socket, settings.listen)))
            complain(f"Starting the coordinator on {ways_in}. Its log is {home.folder}/scheduler.log.")
        systemd.notify_while(partial(lifecycle.health, home))
        supervisor.run(Path(home.socket), settings)

    # Ray's exit handlers would spend seconds calling the processes that are gone.
    os._exit(_serve(home, serve))


@click.command(params=params_for(AGENT_OPTIONS, AGENT_OPTIONS))
@click.option("--join", metavar="TOKEN", help="From `dibs token create --node`; - reads it. Needed only once.")
@config_option
def agent(join: str | None, config: str | None, **flags: Any) -> int:
    """Run an agent in the foreground, for the cluster that it has joined, else this machine's. Tasks outlive it.

    \b
    Examples:
      dibs agent --join -
      dibs agent --name upper --cpus 8-15
    """
    from dibs_agent import identity, joining, uplink

    settings, token = AgentSettings(**_settings(AGENT_OPTIONS, config, flags)), read_token(join)
    if token and token.kind == "join":
        settings.name = settings.name or token.name or None
    os.umask(0o077)
    home = Home()
    folder = Path(os.path.realpath(settings.folder or _joined_folder(home, settings.name)))
    is_member = bool(token or settings.folder) or (
        folder.exists() and not any(map(os.path.exists, (home.store, home.wanted)))
    )
    if not is_member:
        folder = Path(personal_home().agent_folder(settings.name))
    if str(folder).startswith(f"{home.folder}/"):
        home.create()
    if is_member:
        identity.claim_folder(folder)
    folder.mkdir(exist_ok=True)
    _begin("agent", *((f"{folder}/agent.lock", str(folder)) if is_member else (home.lock(folder.name), home.path)))
    if token:
        joining.join(folder, settings.name, token)
        # Every user of the machine can read a process's arguments, so it starts again without the token.
        words = [f"{flag_of(name)}={value}" for name, value in (given(flags) | given({"config": config})).items()]
        os.execv(sys.executable, [sys.executable, "-P", "-m", "dibs", "agent", *words, f"--folder={folder}"])
    if is_member and not identity.load(folder, settings.name).credential and not os.path.exists(home.folder):
        raise BadInput(f"The agent in {folder} has joined no cluster. Give it --join TOKEN.")
    serve = partial(uplink.run, folder, Path(home.socket), settings, systemd.notify_alive)
    return _serve(None if is_member else home, serve)


def read_token(text: str | None) -> Token | None:
    return None if text is None else parse_token(read_secret("Token") if text == "-" else text)


def _joined_folder(home: Home, name: str | None) -> str:
    if os.geteuid() or os.environ.get("DIBS_HOME"):
        return home.agent_folder(name, joined=True)
    return ROOT_AGENTS_FOLDER + f"-{name}" * bool(name)
