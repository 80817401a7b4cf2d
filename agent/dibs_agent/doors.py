"""Where the agent connects: to the socket of its own machine's coordinator, or over TLS to a gateway or the head."""

import os
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp

from dibs_shared.link import Door, Terms
from dibs_shared.tokens import Token

# The coordinator pings a quiet link every 20 s, so this is reached only when it is gone.
_HEARTBEAT_SECONDS = 30
_CONNECT_SECONDS = 30


class Doors:
    def __init__(self, coordinator: Path | Token, terms: Callable[[], Terms]) -> None:
        self._terms, self._token = terms, coordinator if isinstance(coordinator, Token) else None
        self._gateway: Door | None = None
        self._shut: set[Door] = set()  # A gateway that is started again has another certificate.
        self._failures, connector = 0, None
        if isinstance(coordinator, Path):
            short = f"/proc/self/fd/{os.open(coordinator.parent, os.O_PATH)}/{coordinator.name}"
            connector = aiohttp.UnixConnector(short)
        self._head = self.name = self._token.address if self._token else str(coordinator)
        self.http = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(_CONNECT_SECONDS))

    def _open_gateways(self) -> list[Door]:
        self._shut &= {*self._terms().gateways}
        return [door for door in self._terms().gateways if self._token and door not in self._shut]

    @property
    def is_at_head(self) -> bool:
        return self._gateway is None

    @property
    def has_better(self) -> bool:
        return self.is_at_head and bool(self._open_gateways())

    async def connect(self) -> "aiohttp.ClientWebSocketResponse[Any]":
        gateways, url, options = self._open_gateways(), "http://dibs", dict[str, Any]()
        self._gateway = random.choice(gateways) if gateways else None
        self.name = self._gateway.address if self._gateway else self._head
        if self._token:
            url, options["ssl"] = (
                f"https://{self.name}",
                aiohttp.Fingerprint((self._gateway or self._token).fingerprint),
            )
            options["headers"] = {"Authorization": f"Bearer {self._token}"}
        self._failures += 1
        try:
            socket: aiohttp.ClientWebSocketResponse[Any] = await self.http.ws_connect(
                f"{url}/v1/link", max_msg_size=0, heartbeat=_HEARTBEAT_SECONDS, **options
            )
        except Exception:
            self._shut |= {self._gateway} if self._gateway else set()
            raise
        self._failures = 0
        return socket

    def pause_seconds(self) -> float:
        """Before the next try. Spread out, since every node loses a coordinator at the same moment."""
        if not self._token:
            return 0.05 if self._failures < 200 else 1
        return random.uniform(0, min(1, 0.1 * (1 + self._failures)) * self._terms().usage_seconds)
