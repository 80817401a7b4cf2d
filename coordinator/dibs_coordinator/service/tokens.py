"""The tokens that have been given out. The store has only each secret's hash."""

import hashlib
import secrets
import time

from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import api
from dibs_shared.errors import BadInput, Conflict, Denied, NotFound, Unidentified
from dibs_shared.services import check_node_name, check_user_name
from dibs_shared.tokens import TokenKind, parse_token
from dibs_shared.units import parse_duration

MAX_TOKENS_PER_USER = 100
# It is pasted on many machines, and whoever has it can add a node, which is then sent users' environments.
_JOIN_TOKEN_LIFE = "1d"


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def identify(coordinator: Coordinator, text: str) -> Caller:
    try:
        secret = parse_token(text).secret
    except BadInput as error:
        raise Unidentified(str(error) if text else "This needs a token, as `Authorization: Bearer TOKEN`.") from None
    query = "SELECT id, kind, name, expires_at FROM tokens WHERE digest = ?"
    row = coordinator.store.db.execute(query, (_digest(secret),)).fetchone()
    if row is None or (row[3] is not None and row[3] < time.time()):
        happened = "has expired" if row else "has been revoked, or is not this cluster's"
        raise Unidentified(f"The token {happened}. An admin can make another with `dibs token create`.")
    id, kind, name, _ = row
    return coordinator.access.user(name, id) if kind == "user" else Caller(kind, name, token=id)


def check_request(coordinator: Coordinator, caller: Caller, request: api.NewToken) -> None:
    if (request.user is None) == (request.node is None):
        raise BadInput("Say whom it is for: --node, or --user NAME.")
    if request.user is not None:
        check_user_name(request.user)
    elif request.node:
        check_node_name(request.node)
    _expiry(request)
    if caller.is_admin:
        return
    # With a token that could make others, a thief would outlast its revoking.
    if request.user != caller.name or caller.token is not None:
        raise Denied("You may make tokens only for yourself, and only on the head node. Ask an admin.")
    if len(listing(coordinator, caller)) >= MAX_TOKENS_PER_USER:
        raise Conflict(f"You have {MAX_TOKENS_PER_USER} tokens, which is the limit. `dibs token revoke` some.")


def _expiry(request: api.NewToken) -> float | None:
    life = request.expires or ("none" if request.user else _JOIN_TOKEN_LIFE)
    try:
        return None if life.lower() in ("none", "never") else time.time() + parse_duration(life)
    except BadInput as error:
        raise BadInput(f"--expires: {error}") from None


def create(coordinator: Coordinator, caller: Caller, request: api.NewToken) -> tuple[TokenKind, str, bytes]:
    kind: TokenKind = "user" if request.user else "join"
    name, secret = request.user or request.node or "", secrets.token_bytes(24)
    _add(coordinator, kind, name, secret, caller.name, _expiry(request))
    return kind, name, secret


def _add(coordinator: Coordinator, kind: TokenKind, name: str, secret: bytes, by: str, expiry: float | None) -> None:
    with coordinator.changing():
        row = _digest(secret), kind, name, by, time.time(), expiry
        coordinator.store.db.execute("INSERT INTO tokens VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)


def join(coordinator: Coordinator, caller: Caller, request: api.Join) -> api.Joined:
    """The agent chooses its secret, so asking again after a lost reply changes nothing."""
    name, store = request.name, coordinator.store
    check_node_name(name)
    if caller.name not in ("", name):
        raise Denied(f"This token is for the node {caller.name}, not {name}. Drop --name.")
    if request.cluster not in (None, store.cluster_id):
        raise NotFound("This agent's journal belongs to another cluster.")
    digest = store.one("SELECT digest FROM tokens WHERE kind = 'node' AND name = ?", name)
    if digest in (_digest(request.secret), _digest(request.credential)):
        return api.Joined(is_new=digest == _digest(request.secret))
    if store.one("SELECT id FROM tokens WHERE digest = ?", _digest(request.secret)):
        raise Conflict("This agent has joined under another name. Give it another --folder.")
    if (digest or name in coordinator.cluster.nodes.rows) and not caller.name:
        raise Conflict(
            f"There is a node {name} already. Give this one another --name; or, if it is that one or replaces it, "
            f"join with a token from `dibs token create --node {name}`."
        )
    forget_node(coordinator, name)
    _add(coordinator, "node", name, request.secret, f"token {caller.token}", None)
    return api.Joined(is_new=True)


def forget_node(coordinator: Coordinator, name: str) -> None:
    with coordinator.changing():
        coordinator.store.db.execute("DELETE FROM tokens WHERE kind = 'node' AND name = ?", (name,))
    if link := coordinator.links.get(name):
        link.drop("Its credential has been revoked.")


def listing(coordinator: Coordinator, caller: Caller) -> list[api.TokenInfo]:
    query = "SELECT id, kind, name, created_by, created_at, expires_at FROM tokens"
    query += " WHERE ? OR (kind = 'user' AND name = ?) ORDER BY id"
    return [api.TokenInfo(*row) for row in coordinator.store.db.execute(query, (caller.is_admin, caller.name))]


def revoke(coordinator: Coordinator, caller: Caller, request: api.Revoke) -> list[int]:
    if sum(map(bool, (request.ids or request.tokens, request.user, request.node))) != 1:
        raise BadInput("Say which tokens: by id, or with --user NAME or --node NAME.")
    for text in request.tokens:
        if not (
            id := coordinator.store.one("SELECT id FROM tokens WHERE digest = ?", _digest(parse_token(text).secret))
        ):
            raise NotFound("That token has been revoked already, or is not this cluster's.")
        request.ids.add(id)
    wanted = {("user", request.user), ("node", request.node), ("join", request.node)}
    found = [one for one in listing(coordinator, caller) if one.id in request.ids or (one.kind, one.name) in wanted]
    if missing := {*request.ids} - {one.id for one in found}:
        whose = "There is" if caller.is_admin else "You have"
        raise NotFound(f"{whose} no token {min(missing)}. `dibs token ls` lists them.")
    if request.node and not found:
        raise NotFound(f"There is no token for a node {request.node[:70]!r}. `dibs token ls` lists them.")
    with coordinator.changing():
        for one in found:
            coordinator.store.db.execute("DELETE FROM tokens WHERE id = ?", (one.id,))
            if one.kind == "node":
                forget_node(coordinator, one.name)
    return [one.id for one in found]
