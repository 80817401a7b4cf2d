"""What every route shares: bodies of JSON or msgpack within their limits, and the one shape of an error."""

import asyncio
import sqlite3
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, NamedTuple, Self, TypeVar, get_origin, get_type_hints

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from dibs_coordinator.gateway.budgets import Budget
from dibs_coordinator.service.access import Caller
from dibs_shared import VERSION, api
from dibs_shared.carbon import Orders
from dibs_shared.errors import BadInput, DibsError, TooLarge, TooSlow

MSGPACK = "application/msgpack"
MAX_BODY_BYTES = 16 << 20
MAX_USERS_SUBMISSION_BYTES = 64 << 20
_SMALL_BYTES = 64 << 10
_PAUSE_SECONDS, _SLOWEST_BYTES_PER_SECOND = 10, 64 << 10
# msgpack tells a list's length before its items. JSON does not, and a job is many times larger than its text.
_MAX_JSON_OBJECTS = 1_000_000
_NEXT_PAGE = web.RequestKey("next page", str)
Body = TypeVar("Body")
Item = TypeVar("Item")
Handle = Callable[..., Awaitable[object]]


class Call(NamedTuple):
    request: web.Request
    caller: Caller
    budget: Budget

    def part(self, name: str) -> str:
        """Of the path."""
        return self.request.match_info.get(name, "")

    async def read(self, kind: type[Body]) -> Body:
        request, limit = self.request, MAX_BODY_BYTES if self.caller.kind == "user" else _SMALL_BYTES
        if kind in (api.Submission, Orders):
            limit = api.MAX_REQUEST_BYTES if self.caller.is_admin else MAX_USERS_SUBMISSION_BYTES
        length = request.content_length
        _check_size(length or 0, limit)
        if request.content.is_eof():
            return self._decode(request.content.read_nowait(), kind)
        if length and length <= _SMALL_BYTES:
            return self._decode(await _receive(request, limit), kind)
        async with self.budget.big_bodies:
            if not self.caller.is_admin:
                self.budget.check()
            return self._decode(await _receive(request, limit), kind)

    def _decode(self, body: bytes | bytearray, kind: type[Body]) -> Body:
        try:
            if self.request.headers.get("Content-Type") == MSGPACK:
                return msgspec.msgpack.decode(body, type=kind)
            if len(body) > _MAX_JSON_OBJECTS and body.count(b"{") > _MAX_JSON_OBJECTS:
                raise TooLarge(f"The body has over {_MAX_JSON_OBJECTS:,} braces, which is the limit. Split it.")
            return msgspec.json.decode(body or b"{}", type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            why = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]
            raise BadInput(f"The request's body is not valid: {why}. {_advice(self.request)}") from None

    def query(self, kind: type[Body]) -> Body:
        """A list is given with commas, or by repeating its name."""
        given, hints = self.request.query, _hints_of(kind)
        fields = {
            name: ",".join(given.getall(name)).split(",") if get_origin(hints.get(name)) is list else given[name]
            for name in given
        }
        try:
            return msgspec.convert(fields, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise BadInput(f"The query is not valid: {str(error)[:300]}. {_advice(self.request)}") from None

    def goes_on_after(self, last: int | str) -> None:
        """For a reply that is a page, and not the last."""
        self.request[_NEXT_PAGE] = f'<{self.request.rel_url.update_query(after=last)}>; rel="next"'

    def page_of(self, items: list[Item], key: Callable[[Item], str], wanted: api.Slice) -> list[Item]:
        if wanted.after is None and wanted.limit is None:
            return items
        items = sorted(items, key=key)
        first = bisect_right(items, wanted.after or "", key=key)
        if (stop := first + (wanted.limit or api.MAX_PAGE)) < len(items):
            self.goes_on_after(key(items[stop - 1]))
        return items[first:stop]

    def reply(self, body: object) -> web.Response:
        response = reply(self.request, body)
        if _NEXT_PAGE in self.request:
            response.headers["Link"] = self.request[_NEXT_PAGE]
        return response


class Signature(NamedTuple):
    """The types of a handler's `body` and `query` parameters, and of its result. They check each request, and make
    the OpenAPI document."""

    body: Any
    query: Any
    reply: Any  # None for a handler that makes its own response.

    @classmethod
    def of(cls, handle: Handle) -> Self:
        hints = handle.__annotations__
        is_raw = (result := hints.get("return")) in (web.Response, web.StreamResponse)
        return cls(hints.get("body"), hints.get("query"), None if is_raw else result)

    async def answer(self, handle: Handle, call: Call) -> web.StreamResponse:
        given = {"query": call.query(self.query)} if self.query else {}
        if self.body:
            given["body"] = await call.read(self.body)
        result = await handle(call, **given)
        return result if isinstance(result, web.StreamResponse) else call.reply(result)


_hints_of: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


def bearer(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(f"The request is over the limit of {limit / (1 << 20):.3g} MiB. Split it.")


async def _receive(request: web.Request, limit: int) -> bytearray:
    body, loop = bytearray(), asyncio.get_running_loop()
    began = loop.time()
    try:
        async with asyncio.timeout(_PAUSE_SECONDS) as deadline:
            while chunk := await request.content.readany():
                body += chunk
                _check_size(len(body), limit)
                deadline.reschedule(_PAUSE_SECONDS + min(loop.time(), began + len(body) / _SLOWEST_BYTES_PER_SECOND))
    except TimeoutError:
        raise TooSlow(f"The body came too slowly. The limits are 64 KiB/s, and pauses of {_PAUSE_SECONDS} s.") from None
    except (ConnectionError, web.RequestPayloadError):
        raise BadInput("The request's body was cut short.") from None
    return body


def _advice(request: web.Request) -> str:
    name, _, version = request.headers.get("User-Agent", "").partition("/")
    if name == "dibs" and version != VERSION:
        return f"This client is dibs {version[:20]} and the coordinator {VERSION}; install the same on both."
    return "/v1/openapi.json describes the API."


def reply(request: web.BaseRequest, body: object, status: int = 200) -> web.Response:
    if MSGPACK in (request.headers.get("Accept"), request.headers.get("Content-Type")):
        return web.Response(body=msgspec.msgpack.encode(body), status=status, content_type=MSGPACK)
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def answer_errors(store_failure: Callable[[sqlite3.Error], DibsError] | None = None) -> Middleware:
    def refuse(request: web.Request, name: str, message: str, status: int) -> web.Response:
        text = message.encode(errors="backslashreplace").decode()
        response = reply(request, api.Problem(name, text), status)
        if status == 401 or not request.content.is_eof():
            response.force_close()
        return response

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPClientError as error:
            message = f"{request.method} {request.path[:200]}: {error.reason}. {_advice(request)}"
            return refuse(request, "NotFound" if error.status == 404 else "BadInput", message, error.status)
        except DibsError as error:
            failure = error
        except sqlite3.DatabaseError as error:
            assert store_failure
            failure = store_failure(error)
        return refuse(request, type(failure).__name__, str(failure), failure.http_status)

    return middleware
