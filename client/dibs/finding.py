"""Which cluster a client talks to. docs/cluster.md gives the order."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from dibs.connection import Connection
from dibs.personal.home import Home
from dibs_shared.errors import BadInput, Unidentified
from dibs_shared.text import to_wire

SYSTEM_SOCKET = "/run/dibs/api.sock"
COORDINATOR_FILE, AGENT_FILE = "/etc/dibs/coordinator.yaml", "/etc/dibs/agent.yaml"
# Long enough to ride out a restart of a shared coordinator, and short enough to tell of a wrong address.
_RESTART_SECONDS = 10
_HOW_TO_LOG_IN = "Run `dibs login` with a token from `dibs token create --user $USER` on its head node."


class Place(NamedTuple):
    name: str
    connect: Callable[[], Connection]
    advice: str  # For when it does not answer.
    home: Home | None = None  # Of a personal cluster.
    variables: dict[str, str] = {}  # So that dibs inside a job finds the same cluster.  # noqa: RUF012
    is_remote: bool = False
    patience: float = 0  # The seconds for which a first connection is tried.
    token: str | None = None


def login_file() -> str:
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "dibs/login")


def _saved_token() -> str | None:
    try:
        with open(login_file(), errors="replace") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, PermissionError):  # As under su, with another's HOME.
        return None


def find(url: str | None, home: str | os.PathLike[str] | None, token: str | None) -> Place:
    if url or token:
        place = _at(url, token or os.environ.get("DIBS_TOKEN"))
        return place._replace(variables={"DIBS_URL": url or f"https://{place.name}"})
    if home is None and (url := os.environ.get("DIBS_URL")):
        return _at(url, os.environ.get("DIBS_TOKEN"))
    if home or os.environ.get("DIBS_HOME"):
        own = Home(home)
        variables = {"DIBS_HOME": to_wire(own.path)} | dict.fromkeys(os.environ.keys() & {"DIBS_URL"}, "")
        return _personal(own, variables)
    if token := os.environ.get("DIBS_TOKEN"):
        place = _at(None, token, "DIBS_TOKEN: ")
        return place._replace(variables={"DIBS_URL": f"https://{place.name}"})
    if token := _saved_token():
        return _at(None, token, f"{login_file()}: ")._replace(advice="Check that it is up; `dibs logout` forgets it")
    if os.path.exists(COORDINATOR_FILE):
        advice = "`systemctl status dibs-coordinator` may say why"
        return Place(SYSTEM_SOCKET, partial(Connection.local, SYSTEM_SOCKET, None), advice, patience=_RESTART_SECONDS)
    if os.path.exists(AGENT_FILE):
        raise Unidentified(f"This machine is a node of a shared cluster. {_HOW_TO_LOG_IN}")
    return _personal(Home(), {})


def _personal(home: Home, variables: dict[str, str]) -> Place:
    connect = partial(Connection.local, home.socket, os.geteuid())
    return Place(home.socket, connect, f"{home.log} may say why", home, variables)


def _at(url: str | None, text: str | None, source: str = "") -> Place:
    advice = "Check DIBS_URL, and that the cluster is up" if url else "Check that the cluster is up"
    if url and url.startswith("unix:/"):
        return Place(url[5:], partial(Connection.local, url[5:], None), advice)
    if url and not url.startswith("https://"):
        raise BadInput(
            f"DIBS_URL: {url!r} is not a cluster's address. Write it like https://head:7464 or unix:/path/to/api.sock."
        )
    from dibs_shared.services import split_address
    from dibs_shared.tokens import parse_token

    if not (text := text or _saved_token()):
        raise Unidentified(f"{url} needs a token. Set DIBS_TOKEN. Or: {_HOW_TO_LOG_IN}")
    try:
        token = parse_token(text)
        address = url.removeprefix("https://").rstrip("/") if url else token.address
        host, port = split_address(address)
    except BadInput as error:
        raise BadInput(f"{source}{error}") from None
    if token.kind != "user":
        raise BadInput(f"{source}That token is for machines. `dibs token create --user NAME` makes one for a user.")
    port = port or split_address(token.address)[1] or 443
    return Place(
        address,
        partial(Connection.remote, host, port, token.fingerprint, str(token)),
        advice,
        is_remote=True,
        patience=_RESTART_SECONDS,
        token=str(token),
    )
