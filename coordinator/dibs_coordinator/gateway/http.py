"""What every route shares: who is calling, JSON or msgpack, and the one shape of an error."""

import os
import pwd
import socket
import struct
from functools import cache
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from dibs_shared.api import Problem
from dibs_shared.errors import BadInput, Denied, DibsError

MSGPACK = "application/msgpack"
Body = TypeVar("Body")


@cache
def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def caller(request: web.Request) -> str:
    connection = request.get_extra_info("socket")
    if connection is None:
        raise Denied("The caller has hung up.")
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if uid != os.geteuid():
        owner = _name_of(os.geteuid())
        raise Denied(f"This is the personal cluster of {owner}. Unset DIBS_HOME and DIBS_URL to use your own.")
    return _name_of(uid)


async def read(request: web.Request, kind: type[Body]) -> Body:
    body = await request.read()
    try:
        if request.headers.get("Content-Type") == MSGPACK:
            return msgspec.msgpack.decode(body, type=kind)
        return msgspec.json.decode(body or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadInput(f"The request's body is not valid: {error}. docs/api.md describes it.") from None


def reply(request: web.Request, body: object, status: int = 200) -> web.Response:
    if MSGPACK in (request.headers.get("Accept"), request.headers.get("Content-Type")):
        return web.Response(body=msgspec.msgpack.encode(body), status=status, content_type=MSGPACK)
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


@web.middleware
async def answer_errors_and_check_caller(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        caller(request)
        return await handler(request)
    except DibsError as error:
        return reply(request, Problem(type(error).__name__, str(error)), error.http_status)
    except web.HTTPClientError as error:
        return reply(request, Problem("BadInput", f"{request.method} {request.path}: {error.text}"), error.status)
