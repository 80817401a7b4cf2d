"""Accepts connections, and ends those that are too slow to say who they are or to take their replies."""

import asyncio
import resource
import socket
import ssl
from collections.abc import Callable
from typing import Any

import msgspec
from aiohttp import web

from dibs_coordinator.gateway.http import reply
from dibs_shared.api import Problem

STRANGER_SECONDS = 10
UNREAD_SECONDS = 60
# Thousands of nodes may be shaking hands at once.
_HANDSHAKE_SECONDS = 60
_BACKLOG = 4096
_OPTIONS: dict[str, Any] = {"keepalive_timeout": 3600, "access_log": None, "auto_decompress": False}
_TOO_SLOW = msgspec.json.encode(
    Problem("TooSlow", f"A request has to arrive within {STRANGER_SECONDS} s of connecting.")
)


class Connection(web.RequestHandler):
    def __init__(self, server: Any) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **_OPTIONS)
        self.on_close: Callable[[], None] | None = None
        self._stranger: asyncio.TimerHandle | None = None
        self._unread: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._stranger = asyncio.get_running_loop().call_later(STRANGER_SECONDS, self._turn_away)

    def trust(self) -> None:
        """Its caller is known."""
        if self._stranger:
            self._stranger.cancel()
            self._stranger = None

    def _turn_away(self) -> None:
        if self.transport and not self.transport.is_closing():
            head = b"HTTP/1.1 408 Request Timeout\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            self.transport.write(head % len(_TOO_SLOW) + _TOO_SLOW)
            self.transport.close()

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        """What is not HTTP, and bugs, are answered in the same shape as any other error."""
        super().handle_error(request, status, exc, message)
        if status < 500:
            problem = Problem("BadInput", f"The request is not valid HTTP: {(message or '')[:200]!a}")
        else:
            problem = Problem("DibsError", "The coordinator hit a bug. Its log has more.")
        (response := reply(request, problem, status)).force_close()
        return response

    def pause_writing(self) -> None:
        super().pause_writing()
        if self.transport:
            self._unread = asyncio.get_running_loop().call_later(UNREAD_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._unread:
            self._unread.cancel()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        for timer in filter(None, (self._stranger, self._unread)):
            timer.cancel()
        if self.on_close:
            self.on_close()


class Listeners:
    """Serves one application on any number of sockets."""

    def __init__(self, app: web.Application) -> None:
        self._runner, self._servers = web.AppRunner(app), list[asyncio.Server]()
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # Each node is a connection.

    async def add(self, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        if self._runner.server is None:
            await self._runner.setup()
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self._runner.server),
            sock=listener,
            ssl=tls,
            backlog=_BACKLOG,
            ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None,
        )
        self._servers.append(server)


def bind_port(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
