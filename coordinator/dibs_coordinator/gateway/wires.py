"""A WebSocket as the rest of the gateway sees it: frames come in, and frames go out without waiting."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Protocol

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, web

from dibs_shared.link import MAX_MESSAGE_BYTES

HEARTBEAT_SECONDS = 20


class Wire(Protocol):
    def send(self, data: bytes) -> None: ...
    def close(self) -> None:
        """After what has been sent."""


class SocketWire:
    """What waits to be sent is bounded in time: `Connection` ends a peer that does not read."""

    def __init__(self, socket: "web.WebSocketResponse | ClientWebSocketResponse[Any]") -> None:
        self.socket = socket
        self._outbox: list[bytes | None] = []
        self._writer: asyncio.Task[None] | None = None

    @classmethod
    async def accept(cls, request: web.Request, limit: int = MAX_MESSAGE_BYTES) -> "SocketWire":
        socket = web.WebSocketResponse(heartbeat=HEARTBEAT_SECONDS, max_msg_size=limit, compress=False)
        await socket.prepare(request)
        return cls(socket)

    @property
    def response(self) -> web.StreamResponse:
        assert isinstance(self.socket, web.WebSocketResponse)
        return self.socket

    def send(self, data: bytes | None) -> None:
        self._outbox.append(data)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write())

    def close(self) -> None:
        self.send(None)

    async def _write(self) -> None:
        with suppress(ConnectionError):
            while self._outbox:
                frames, self._outbox = self._outbox, []
                for data in frames:
                    await (self.socket.close(code=WSCloseCode.OK) if data is None else self.socket.send_bytes(data))
        self._writer = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (frame := await self.socket.receive()).type is WSMsgType.BINARY:
            yield frame.data
