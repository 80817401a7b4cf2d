"""The users' API. docs/api.md describes each route."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from dibs_coordinator.core.events import VolumeChanged
from dibs_coordinator.gateway import overview
from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.gateway.http import caller, read, reply
from dibs_coordinator.gateway.streams import Streams
from dibs_coordinator.gateway.views import Views
from dibs_coordinator.service import administration, operations
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.operations import Target, find
from dibs_shared import api
from dibs_shared.errors import BadInput, Conflict, NotFound
from dibs_shared.link import DeleteVolume

# Recalls are confirmed in milliseconds. This only bounds the wait for a node that has just died.
_RECALL_WAIT_SECONDS = 2


class Api:
    def __init__(self, coordinator: Coordinator, agents: Agents) -> None:
        self._coordinator, self._agents = coordinator, agents
        self._streams = Streams(coordinator, agents)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self.health),
            web.get("/v1/nodes", self.nodes),
            *(
                web.post(f"/v1/nodes/{{name}}/{verb}", self._administer(getattr(administration, f"{verb}_node")))
                for verb in ("label", "drain", "resume", "remove")
            ),
            web.get("/v1/queues", self.queues),
            *(
                web.post(f"/v1/queues/{{name}}/{verb}", self._administer(getattr(administration, f"{verb}_queue")))
                for verb in ("create", "set", "open", "close", "delete")
            ),
            web.get("/v1/tasks", self.tasks),
            web.get("/v1/volumes", self.volumes),
            web.post("/v1/volumes/{name}/create", self.create_volume),
            web.post("/v1/volumes/{name}/delete", self.delete_volume),
            web.post("/v1/jobs/{id}/exec", self.exec_in),
            web.get("/v1/policy", self.policy),
            web.post("/v1/policy", self._administer(administration.set_policy)),
            web.get("/v1/jobs", self.jobs),
            web.post("/v1/jobs/dry-run", self.dry_run),
            web.post("/v1/jobs/update", self._change(operations.update, api.Update)),
            web.get("/v1/jobs/{id}/why", self.why),
            web.post("/v1/jobs", self._change(operations.submit, api.Submission)),
            web.post("/v1/jobs/cancel", self._change(operations.cancel, api.Selection, recalls=True)),
            web.post("/v1/jobs/hold", self._change(operations.hold, api.Selection, recalls=True)),
            web.post("/v1/jobs/release", self._change(operations.release, api.Selection)),
            web.post("/v1/jobs/requeue", self._change(operations.requeue, api.Requeue)),
            web.post("/v1/jobs/wait", self.wait),
            web.get("/v1/jobs/{id}", self.job),
            web.get("/v1/jobs/{id}/environment", self.environment),
            web.post("/v1/jobs/{id}/output", self.output),
            web.post("/v1/jobs/{id}/input", self.input),
            web.post("/v1/shutdown", self._change(operations.shut_down, api.Shutdown)),
        ]

    def _change(
        self, operation: Callable[[Coordinator, str, Any], list[int]], kind: type[api.Request], recalls: bool = False
    ) -> Handler:
        coordinator = self._coordinator

        async def handle(request: web.Request) -> web.Response:
            user, key = caller(request), request.headers.get("Idempotency-Key")
            if key and not (key.isascii() and len(key) <= 200):
                raise BadInput("An Idempotency-Key is at most 200 ASCII characters.")
            body = await read(request, kind)
            key = key and f"{user} {key} {request.path}"
            ids = coordinator.store.reply_to(key) if key else None
            if ids is None:
                ids = operation(coordinator, user, body)
                if key:
                    with coordinator.changing():
                        coordinator.store.add_reply(key, ids, time.time())
            await coordinator.committed()
            if recalls:
                await self._await_recalls(ids)
            return reply(request, api.Ids(ids))

        return handle

    def _administer(self, change: Callable[[Coordinator, str, dict[str, Any]], None]) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            def operation(coordinator: Coordinator, user: str, settings: api.Settings) -> list[int]:
                coordinator.flush()
                change(coordinator, request.match_info.get("name", ""), settings.options)
                return []

            return await self._change(operation, api.Settings)(request)

        return handle

    async def _await_recalls(self, ids: list[int]) -> None:
        """So that once `hold` or `cancel` has returned, no more of these jobs' tasks start."""
        coordinator = self._coordinator

        def unconfirmed(id: int) -> bool:
            cluster = coordinator.cluster
            return any(
                lease.size > (lease.started_at is not None) and cluster.slot_of(lease).recalled
                for lease in cluster.leases_of.get(id, {}).values()
            )

        with suppress(TimeoutError):
            async with asyncio.timeout(_RECALL_WAIT_SECONDS):
                for id in ids:
                    while unconfirmed(id):
                        with coordinator.watching(id) as change:
                            await change

    async def health(self, request: web.Request) -> web.Response:
        return reply(request, api.Health("ok", len(self._coordinator.links), os.getpid()))

    async def nodes(self, request: web.Request) -> web.Response:
        self._coordinator.flush()
        return reply(request, overview.nodes(self._coordinator.cluster))

    async def queues(self, request: web.Request) -> web.Response:
        self._coordinator.flush()
        self._coordinator.cluster.now = time.time()
        return reply(request, overview.queues(self._coordinator.cluster))

    async def tasks(self, request: web.Request) -> web.Response:
        return reply(request, Views(self._coordinator).running_tasks())

    async def volumes(self, request: web.Request) -> web.Response:
        self._coordinator.flush()
        return reply(request, overview.volumes(self._coordinator.cluster))

    async def create_volume(self, request: web.Request) -> web.StreamResponse:
        user = caller(request)
        return await self._administer(lambda to, name, options: administration.create_volume(to, user, name, options))(
            request
        )

    async def delete_volume(self, request: web.Request) -> web.StreamResponse:
        user, name = caller(request), request.match_info["name"]

        def forget(coordinator: Coordinator, name: str, options: dict[str, Any]) -> None:
            coordinator.apply(
                VolumeChanged(administration.find_unused_volume(coordinator, user, name), None, deleted=True)
            )

        only_forget = (await read(request, api.Settings)).options.get("forget")
        with suppress(NotFound):  # A request that is sent again has its answer on record.
            volume = administration.find_unused_volume(self._coordinator, user, name)
            if volume.node and (self._agents.link_to(volume.node) or not only_forget):
                answer = await self._agents.ask(volume.node, partial(DeleteVolume, name=volume.name))
                if answer.error:
                    raise Conflict(answer.error)
        return await self._administer(forget)(request)

    async def exec_in(self, request: web.Request) -> web.StreamResponse:
        id = request.match_info["id"]
        return await self._change(lambda to, user, body: operations.exec_in(to, user, id, body), api.Exec)(request)

    async def policy(self, request: web.Request) -> web.Response:
        self._coordinator.flush()
        return reply(request, self._coordinator.cluster.policy)

    async def dry_run(self, request: web.Request) -> web.Response:
        submission = await read(request, api.Submission)
        return reply(request, operations.dry_run(self._coordinator, caller(request), submission))

    async def why(self, request: web.Request) -> web.Response:
        views = Views(self._coordinator)
        return reply(request, views.why(find(self._coordinator, request.match_info["id"])))

    async def jobs(self, request: web.Request) -> web.Response:
        query: dict[str, Any] = dict(request.query)
        if "ids" in query:
            query["ids"] = query["ids"].split(",")
        try:
            listing = msgspec.convert(query, api.Listing, strict=False)
        except msgspec.ValidationError as error:
            raise BadInput(f"The query is not valid: {error}. docs/api.md describes it.") from None
        coordinator, views = self._coordinator, Views(self._coordinator)
        if listing.ids:
            targets = [find(coordinator, id) for id in listing.ids]
            return reply(request, api.JobPage([views.info(target) for target in targets], len(targets)))
        jobs = [views.info(Target(job)) for job in coordinator.history.page(listing)]
        if listing.all or listing.filtered:
            return reply(request, api.JobPage(jobs, coordinator.history.count(listing)))
        return reply(request, api.JobPage(jobs, len(coordinator.cluster.jobs)))

    async def job(self, request: web.Request) -> web.Response:
        views = Views(self._coordinator)
        return reply(request, views.detail(find(self._coordinator, request.match_info["id"])))

    async def environment(self, request: web.Request) -> web.Response:
        views = Views(self._coordinator)
        return reply(request, views.environment(find(self._coordinator, request.match_info["id"]).job))

    async def wait(self, request: web.Request) -> web.Response:
        body, coordinator = await read(request, api.Wait), self._coordinator
        coordinator.flush()
        targets = [find(coordinator, id) for id in body.ids]

        def unfinished(target: Target) -> bool:
            if target.position is None:
                return target.job.id in coordinator.cluster.jobs
            return coordinator.cluster.span_at(target.job.id, target.position) is not None

        with suppress(TimeoutError):
            async with asyncio.timeout(min(body.timeout, api.MAX_WAIT_SECONDS)):
                # The last one tends to end last, so this wakes least often.
                for target in reversed(targets):
                    while unfinished(target):
                        with coordinator.watching(target.job.id) as change:
                            await change
        views = Views(coordinator)
        targets = [Target(coordinator.job(job.id), position) for job, position in targets]
        progress = api.Progress(tasks=sum(len(target.positions) for target in targets), ended=0, failed=0)
        for target in targets:
            if target.position is None:
                progress.ended += target.job.size - target.job.unfinished
                progress.failed += target.job.failed
            else:
                progress.ended += not unfinished(target)
        if progress.ended == progress.tasks:
            progress.jobs = [views.info(target) for target in targets]
        return reply(request, progress)

    async def output(self, request: web.Request) -> web.Response:
        body = await read(request, api.OutputRequest)
        return reply(request, await self._streams.output(request.match_info["id"], body.cursor, body.follow))

    async def input(self, request: web.Request) -> web.Response:
        return reply(request, await self._streams.input(request.match_info["id"], await read(request, api.Input)))
