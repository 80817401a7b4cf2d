"""Trades a join token for a credential that is this node's alone."""

import asyncio
import secrets
from pathlib import Path

import aiohttp
import msgspec

from dibs_agent import identity
from dibs_shared import api
from dibs_shared.errors import BY_NAME, BadInput, Conflict, DibsError, NotFound, Unidentified, Unreachable
from dibs_shared.tokens import Token, parse_token

_ANSWER_SECONDS = 30


def join(root: Path, name: str | None, token: Token) -> str:
    """Returns the node's name. Doing it again is harmless, even once the token has expired."""
    if token.kind != "join":
        raise BadInput("--join: that is a user's token. `dibs token create --node` makes one for machines.")
    who = identity.load(root, name or token.name or None)
    before = parse_token(who.credential) if who.credential else None
    old_secret = before.secret if before and before.fingerprint == token.fingerprint else b""
    # Saved first: were the reply lost, the coordinator would know a secret that nobody has.
    if who.offered[:32] != token.fingerprint:
        who.offered = token.fingerprint + secrets.token_bytes(32)
        who.save(root)
    try:
        joined = asyncio.run(_ask(token, api.Join(who.name, who.cluster, who.offered[32:], old_secret)))
    except NotFound as error:
        raise Conflict(f"{error} To leave that one, stop the agent, let its tasks end, and delete {root}.") from None
    except (Unidentified, Unreachable):
        if not old_secret:
            raise
    else:
        secret = who.offered[32:] if joined.is_new else old_secret
        who.credential, who.offered = str(Token("node", who.name, token.address, token.fingerprint, secret)), b""
        who.save(root)
    return who.name


async def _ask(token: Token, request: api.Join) -> api.Joined:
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
            return msgspec.json.decode(await response.read(), type=api.Joined)
    except aiohttp.ServerFingerprintMismatch:
        raise Conflict(f"What answers at {token.address} is not the coordinator that made this token.") from None
    except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
        why = getattr(error, "strerror", None) or str(error) or "it took too long"
        raise Unreachable(
            f"No answer from {token.address}: {why}. Check the firewall, and the coordinator's listen and address."
        ) from None
