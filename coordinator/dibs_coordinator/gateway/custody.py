"""The routes that hand out secrets: tokens, a node's credential, and backups."""

import asyncio
import logging
from pathlib import Path

from aiohttp import web

from dibs_coordinator.gateway.entrance import Entrance
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.service import backups, tokens
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import api
from dibs_shared.tokens import Token

log = logging.getLogger(__name__)


class Custody:
    def __init__(self, coordinator: Coordinator, entrance: Entrance) -> None:
        self._coordinator, self._entrance = coordinator, entrance
        self._backing_up = asyncio.Lock()
        self._draft().unlink(missing_ok=True)

    async def tokens(self, call: Call, query: api.Slice) -> list[api.TokenInfo]:
        self._coordinator.flush()
        return call.page_of(tokens.listing(self._coordinator, call.caller), lambda one: f"{one.id:019}", query)

    async def create_token(self, call: Call, body: api.NewToken) -> api.MadeToken:
        tokens.check_request(self._coordinator, call.caller, body)
        door = await self._entrance.open()
        kind, name, secret = tokens.create(self._coordinator, call.caller, body)
        await self._coordinator.committed()
        log.info("%s made a %s token for %s", call.caller.name, kind, name or "any new node")
        return api.MadeToken(str(Token(kind, name, door.address, door.fingerprint, secret)))

    async def join(self, call: Call, body: api.Join) -> api.Joined:
        joined = tokens.join(self._coordinator, call.caller, body)
        await self._coordinator.committed()
        log.info("Node %s has joined from %s", body.name, call.request.remote)
        return joined

    def _draft(self) -> Path:
        return self._coordinator.store.path.with_name("backup.draft")

    async def backup(self, call: Call) -> web.StreamResponse:
        response, draft = web.StreamResponse(), self._draft()
        async with self._backing_up:
            try:
                draft.touch(0o600)
                await asyncio.to_thread(backups.copy, self._coordinator.store, draft)
                response.content_type, response.content_length = "application/vnd.sqlite3", draft.stat().st_size
                await response.prepare(call.request)
                with draft.open("rb") as file:
                    while chunk := await asyncio.to_thread(file.read, 1 << 20):
                        await response.write(chunk)
            finally:
                draft.unlink(missing_ok=True)
        return response
