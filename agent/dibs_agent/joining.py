"""Trades a join token for a credential that is this node's alone."""

import asyncio
import logging
import secrets
from pathlib import Path

import aiohttp
import msgspec

from dibs_agent import identity
from dibs_shared import api
from dibs_shared.errors import BY_NAME, BadInput, Conflict, DibsError, Unidentified, Unreachable
from dibs_shared.tokens import Token, parse_token

log = logging.getLogger(__name__)
_ANSWER_SECONDS = 30


def join(root: Path, name: str | None, token: Token) -> str:
    """Returns the node's name. Doing it again is harmless, even once the token has expired."""
    if token.kind != "join":
        raise BadInput("--join: that is a user's token. `dibs token create --node` makes one for machines.")
    who = identity.load(root, name or token.name or None)
    before = parse_token(who.credential) if who.credential else None
    is_member = bool(before and before.fingerprint == token.fingerprint)
    if who.cluster and before and not is_member:
        log.warning("This node belonged to a coordinator with another certificate")
    # Saved first: were the reply lost, the coordinator would know a secret that nobody has.
    who.secret = who.secret or secrets.token_bytes(32)
    who.save(root)
    try:
        asyncio.run(_ask(token, api.Join(who.name, who.journal, who.secret)))
    except (Unidentified, Unreachable):
        if not is_member:
            raise
    else:
        who.credential = str(Token("node", who.name, token.address, token.fingerprint, who.secret))
        who.save(root)
    return who.name


async def _ask(token: Token, request: api.Join) -> None:
    headers = {"Authorization": f"Bearer {token}", api.VERSION_HEADER: api.API_VERSION}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS), headers=headers) as http,
            http.post(
                f"https://{token.address}/v1/join",
                data=msgspec.json.encode(request),
                ssl=aiohttp.Fingerprint(token.fingerprint),
            ) as response,
        ):
            if response.status != 200:
                problem = msgspec.json.decode(await response.read(), type=api.Problem)
                raise BY_NAME.get(problem.error, DibsError)(problem.message)
    except aiohttp.ServerFingerprintMismatch:
        raise Conflict(f"What answers at {token.address} is not the coordinator that made this token.") from None
    except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
        why = getattr(error, "strerror", None) or str(error) or "it took too long"
        raise Unreachable(
            f"No answer from {token.address}: {why}. Check the firewall, and the coordinator's listen and address."
        ) from None
