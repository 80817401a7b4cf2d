"""The routes that only look."""

import asyncio
import os
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from dibs_coordinator.gateway import elsewhere, overview
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.gateway.views import Views
from dibs_coordinator.service import accounting, administration, operations
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.operations import Target, find
from dibs_shared import VERSION, api
from dibs_shared.errors import BadInput
from dibs_shared.usage import UsageQuery

Query = TypeVar("Query")


def _query(call: Call, kind: type[Query]) -> Query:
    query: dict[str, Any] = dict(call.request.query)
    for name in query.keys() & {"ids", "by"}:
        query[name] = query[name].split(",")
    try:
        return msgspec.convert(query, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(f"The query is not valid: {error}. docs/api.md describes it.") from None


class Queries:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    async def health(self, call: Call) -> web.Response:
        return call.reply(api.Health("ok", len(self._coordinator.links), os.getpid(), VERSION))

    async def me(self, call: Call) -> web.Response:
        return call.reply(api.Me(call.caller.name, call.caller.is_admin))

    async def nodes(self, call: Call) -> web.Response:
        cluster = self._coordinator.present()
        return call.reply([overview.node(cluster, name) for name in sorted(cluster.nodes.rows)])

    async def node(self, call: Call) -> web.Response:
        cluster = self._coordinator.present()
        return call.reply(
            overview.node(cluster, administration.find_node(self._coordinator, call.part("name")).record.name)
        )

    async def queues(self, call: Call) -> web.Response:
        return call.reply(overview.queues(self._coordinator.present()))

    async def volumes(self, call: Call) -> web.Response:
        return call.reply(overview.volumes(self._coordinator.present()))

    async def policy(self, call: Call) -> web.Response:
        return call.reply(self._coordinator.present().policy)

    async def tasks(self, call: Call) -> web.Response:
        return call.reply(Views(self._coordinator).running_tasks())

    async def history(self, call: Call) -> web.Response:
        return call.reply(Views(self._coordinator).past(_query(call, api.Page)))

    async def usage(self, call: Call) -> web.Response:
        return call.reply(accounting.report(self._coordinator, _query(call, UsageQuery)))

    async def dry_run(self, call: Call) -> web.Response:
        return call.reply(operations.dry_run(self._coordinator, call.caller, await call.read(api.Submission)))

    async def _planned(self, call: Call) -> Target:
        """A job that has just been submitted is shown with its place in the plan."""
        coordinator = self._coordinator
        coordinator.flush()
        id = find(coordinator, call.part("id")).job.id
        if (
            (record := coordinator.book.unfinished.get(id))
            and id not in coordinator.planning.steps
            and record.phase == "planned"
        ):
            await coordinator.planning.settled()
            coordinator.flush()
        return find(coordinator, call.part("id"))

    async def why(self, call: Call) -> web.Response:
        target = await self._planned(call)
        why = Views(self._coordinator).why(target, call.caller.is_admin)
        return call.reply(await elsewhere.complete_why(self._coordinator, target, why))

    async def job(self, call: Call) -> web.Response:
        target = await self._planned(call)
        return call.reply(await elsewhere.complete(self._coordinator, target, Views(self._coordinator).detail(target)))

    async def _infos(self, targets: list[Target]) -> list[api.JobInfo]:
        views = Views(self._coordinator)
        infos = [views.info(target) for target in targets]
        for number, target in enumerate(targets):
            if target.position is not None:
                infos[number] = await elsewhere.complete(self._coordinator, target, infos[number])
        return infos

    async def environment(self, call: Call) -> web.Response:
        views = Views(self._coordinator)
        return call.reply(views.environment(find(self._coordinator, call.part("id")).job))

    async def jobs(self, call: Call) -> web.Response:
        coordinator, listing, views = self._coordinator, _query(call, api.Listing), Views(self._coordinator)
        if listing.ids:
            targets = [find(coordinator, id) for id in listing.ids]
            return call.reply(api.JobPage(await self._infos(targets), len(targets)))
        jobs = [views.info(Target(job)) for job in coordinator.history.page(listing)]
        if listing.all or listing.filtered:
            return call.reply(api.JobPage(jobs, coordinator.history.count(listing)))
        return call.reply(api.JobPage(jobs, len(coordinator.cluster.jobs)))

    async def wait(self, call: Call) -> web.Response:
        body, coordinator = await call.read(api.Wait), self._coordinator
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
        coordinator.flush()
        targets = [Target(coordinator.job(job.id), position) for job, position in targets]
        progress = api.Progress(tasks=sum(len(target.positions) for target in targets), ended=0, failed=0)
        for target in targets:
            if target.position is None:
                progress.ended += target.job.size - target.job.unfinished
                progress.failed += target.job.failed
            else:
                progress.ended += not unfinished(target)
        if progress.ended == progress.tasks:
            progress.jobs = await self._infos(targets)
        return call.reply(progress)
