"""`dibs token`, `dibs login` and `dibs logout`."""

import os
import time

import click

from dibs.cli import display
from dibs.cli.main import complain
from dibs.cli.params import read_secret
from dibs.client import Client
from dibs.finding import login_file
from dibs_shared.errors import BadInput
from dibs_shared.services import split_address
from dibs_shared.tokens import parse_token
from dibs_shared.units import count_of


@click.group()
def token() -> None:
    """Let machines join, and people in from other machines.

    \b
    Example:
      dibs token create --user ann
    """


@token.command()
@click.option("--node", is_flag=False, flag_value="", metavar="[NAME]", help="For machines; with NAME, only that one.")
@click.option("--user", metavar="NAME", help="For this Unix user.")
@click.option("--expires", metavar="TIME", help="Default: 1d for machines, never for a user.")
@display.json_option
def create(node: str | None, user: str | None, expires: str | None, as_json: bool) -> None:
    """Print a new token. It is shown only this once.

    \b
    Examples:
      dibs token create --node
      dibs token create --user $USER --expires 90d
    """
    client = Client()
    found = parse_token(made := client.create_token(user, node, expires))
    if as_json:
        display.print_json({"token": made, "address": found.address, "fingerprint": found.fingerprint.hex(":").upper()})
    else:
        print(made)
    if (host := split_address(found.address)[0]).startswith("127.") or host in ("::1", "localhost"):
        is_personal = (home := client.transport.home) and not os.path.exists(home.served_to_all)
        fix = "run `dibs up --listen 0.0.0.0`" if is_personal else "set the coordinator's listen to 0.0.0.0"
        complain(f"This token works on this machine alone. For others: {fix}, then make another.")


@token.command("ls")
@display.json_option
def list_tokens(as_json: bool) -> None:
    """List your tokens; for an admin, everyone's and the nodes'.

    \b
    Example:
      dibs token ls
    """
    tokens = Client().tokens()
    if as_json:
        display.print_json(tokens)
        return
    display.print_table(
        ("ID", "KIND", "FOR", "MADE BY", "MADE", "EXPIRES"),
        (
            (
                *(one.id, one.kind, one.name or "any new node", one.created_by, display.moment(one.created_at)),
                "expired" if (one.expires_at or time.time()) < time.time() - 1 else display.moment(one.expires_at),
            )
            for one in tokens
        ),
    )


@token.command()
@click.argument("ids", nargs=-1, metavar="[ID | TOKEN]...")
@click.option("--user", metavar="NAME", help="All of this user's.")
@click.option("--node", metavar="NAME", help="This node's credential. Its agent is cut off, and its tasks go on.")
@display.json_option
def revoke(ids: tuple[str, ...], user: str | None, node: str | None, as_json: bool) -> None:
    """Make tokens useless, at once.

    \b
    Example:
      dibs token revoke 3
    """
    revoked = Client().revoke_tokens(ids, user, node)
    if as_json:
        display.print_json({"ids": revoked})
    elif not ids:
        complain(f"Revoked {count_of(len(revoked), 'token')}.")


@click.command()
@click.argument("text", required=False, metavar="[TOKEN]")
def login(text: str | None) -> None:
    """Use a cluster on another machine from now on. Without TOKEN it is read, which keeps it out of `ps`.

    \b
    Example:
      ssh head dibs token create --user $USER | dibs login
    """
    if text in (None, "-"):
        text = read_secret("Token")
    if not (text and text.strip()):
        raise BadInput("No token was given. `dibs token create --user NAME` on the head node makes one.")
    found = parse_token(text)
    me = Client(url=f"https://{found.address}", token=text).me()
    os.makedirs(os.path.dirname(path := login_file()), 0o700, exist_ok=True)
    with open(os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        print(found, file=file)
    os.replace(f"{path}.new", path)
    complain(f"You are {me.user}{', an admin,' * me.admin} on the cluster at {found.address}.")
    for variable in ("DIBS_URL", "DIBS_HOME", "DIBS_TOKEN"):
        if os.environ.get(variable):
            complain(f"{variable} is set, and comes before a login. Unset it.")


@click.command()
def logout() -> None:
    """Forget the saved login. The token stays valid until it is revoked.

    \b
    Example:
      dibs logout
    """
    if os.path.exists(login_file()):
        os.unlink(login_file())
    else:
        complain("There is no saved login.")
