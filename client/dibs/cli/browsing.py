"""`dibs web`."""

import getpass
import os
import re
import subprocess
import sys

import click

from dibs.cli import display
from dibs.cli.main import complain
from dibs.client import Client
from dibs.web import background, relay
from dibs_shared import api
from dibs_shared.errors import BadInput, Conflict

_VIEWS = ("nodes", "queues", "jobs", "plan")


def _route(where: str) -> str:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", where):
        return f"/jobs/{where}"
    if link := re.fullmatch(r"https?://[^/#]+/?(?:#(/[!-~]*))?", where):
        return re.sub(r"[?&](token|ticket)=[^&]*", "", link[1] or "/")  # Someone else's would not sign us in.
    if where in ("", "overview", *_VIEWS):
        return f"/{where}".removesuffix("overview")
    raise BadInput(f"{where[:70]!r} is not a view. Give a job's id, a link to the page, or {', '.join(_VIEWS)}.")


def _open_browser(link: str) -> bool:
    """Without a screen `webbrowser` would choose one for the terminal, which cannot show the page."""
    if not any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return False
    quiet = subprocess.DEVNULL  # Some browsers do not return until they are closed.
    command = [sys.executable, "-P", "-m", "webbrowser", "-t", link]
    subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True).returncode = 0
    return True


@click.command()
@click.argument("where", default="", metavar="[ID | VIEW | LINK]")
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="On this machine. Default: any free one.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option("--stop", is_flag=True, help="Close the address, which makes its token useless.")
@display.json_option
def web(where: str, port: int | None, no_browser: bool, stop: bool, as_json: bool) -> None:
    """Open the status page, signed in. --json gives its url and token, for scripts, and opens nothing.

    \b
    Examples:
      dibs web
      dibs web 12
      dibs web --json
    """
    transport, route = Client().transport, _route(where)
    if stop:
        if where or port:
            raise BadInput("--stop takes neither a view nor a port.")
        stopped = background.stop(transport.place)
        display.print_json({"stopped": bool(stopped)}) if as_json else None
        complain("The page's address is closed." if stopped else "The page has no address open.")
        return
    transport.call("GET", "/v1/me", api.Me, start=True)
    door = next(background.running(transport.place), None) or background.start(transport.place, port or 0)
    if port not in (None, door.port):
        raise Conflict(f"The page is at port {door.port} already. Run `dibs web --stop` first.")
    start = f"{door.url}/#{route}{'&' if '?' in route else '?'}"
    if as_json:
        display.print_json({"url": door.url, "token": door.token, "link": f"{start}token={door.token}"})
        return
    print(f"{start}token={door.token}", flush=True)
    if not no_browser and _open_browser(f"{start}ticket={relay.ticket_for(door.token)}"):
        complain("Opening it in your browser. The link signs in as you, so keep it to yourself.")
    elif len(ssh := os.environ.get("SSH_CONNECTION", "").split()) == 4:
        tunnel = f"ssh -N -L {door.port}:{relay.HOST}:{door.port} {getpass.getuser()}@{ssh[2]}"
        complain(f"To open it on your own machine, first run there: {tunnel}")
