"""Stands before every route: finds out who is calling, and whether the route is for them."""

import socket
import struct
from collections import defaultdict
from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from dibs_coordinator.gateway.budgets import Budget, Metered
from dibs_coordinator.gateway.connections import Connection
from dibs_coordinator.gateway.http import Call, Handle, Signature, bearer
from dibs_coordinator.service import tokens
from dibs_coordinator.service.access import Caller
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import find
from dibs_shared.api import API_VERSION, VERSION_HEADER
from dibs_shared.errors import Conflict, Denied
from dibs_shared.options import Option


class Role(Enum):
    ANYONE = "anyone"
    USER = "users"
    OWNER = "the job's owner"  # Or an admin.
    ADMIN = "admins"
    JOINER = "machines with a join token"
    NODE = "agents"
    GATEWAY = "gateways"


class Route(NamedTuple):
    method: str
    path: str
    role: Role
    handle: Handle
    summary: str = ""  # A route without one is dibs's own, and is left out of the OpenAPI document.
    options: tuple[tuple[str, Option], ...] = ()  # What its body's `options` may hold.
    content: str = "application/json"  # Of a response that its handler makes.


_KINDS = {Role.JOINER: "join", Role.NODE: "node", Role.GATEWAY: "gateway"}


class Guard:
    def __init__(self, coordinator: Coordinator, is_gateway: Callable[[str], bool]) -> None:
        self._coordinator, self._is_gateway = coordinator, is_gateway
        self._budgets: defaultdict[tuple[str, str], Budget] = defaultdict(Budget)

    def before(self, route: Route) -> Handler:
        answer = partial(Signature.of(route.handle).answer, route.handle)

        async def handle(request: web.Request) -> web.StreamResponse:
            if (version := request.headers.get(VERSION_HEADER, API_VERSION)) != API_VERSION:
                raise Conflict(
                    f"This client speaks version {version[:20]} of the API and the coordinator {API_VERSION}. "
                    "Install the same dibs on both."
                )
            is_local = not request.secure
            if route.role is Role.ANYONE and not is_local:
                return await answer(Call(request, Caller("stranger", ""), Budget()))
            caller = self._local(request) if is_local else self._remote(bearer(request))
            self._check(route, request, caller)
            connection, budget = request.protocol, self._budgets[caller.kind, caller.name]
            assert isinstance(connection, Connection)
            call = Call(request, caller, budget)
            if caller.is_admin or caller.kind in ("node", "gateway"):
                connection.trust()
                return await answer(call)
            if connection.on_close is None and connection.transport:
                budget.connect()
                connection.on_close = budget.disconnect
                connection.trust()
            budget.check()
            return await Metered(answer(call), budget)

        return handle

    def _local(self, request: web.Request) -> Caller:
        connection = request.get_extra_info("socket")
        if connection is None:
            raise Denied("The caller has hung up.")
        _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return self._coordinator.access.local_user(uid)

    def _remote(self, token: str) -> Caller:
        return Caller("gateway", "") if self._is_gateway(token) else tokens.identify(self._coordinator, token)

    def _check(self, route: Route, request: web.Request, caller: Caller) -> None:
        role = route.role
        is_owners_agent = role is Role.NODE and caller.token is None and caller.kind == "user"
        if is_owners_agent and caller.name in ("root", self._coordinator.access.owner):
            return
        if caller.kind != _KINDS.get(role, "user") or (role is Role.ADMIN and not caller.is_admin):
            who = caller.name if caller.kind == "user" else f"a {caller.kind} token"
            raise Denied(f"Only {role.value} may do that, and {who} may not.")
        if role is Role.OWNER and not caller.is_admin:
            caller.check_owns(find(self._coordinator, request.match_info["id"]).job)
