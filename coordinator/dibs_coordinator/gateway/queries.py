"""The routes that only look."""

import asyncio
import os
from contextlib import suppress

from msgspec.structs import replace

from dibs_coordinator.gateway import elsewhere, overview
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.gateway.views import Views
from dibs_coordinator.service import accounting, administration, submitting
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target, find
from dibs_shared import VERSION, api
from dibs_shared.settings import Policy
from dibs_shared.usage import UsageQuery, UsageReport


class Queries:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    async def health(self, call: Call) -> api.Health:
        return api.Health("ok", len(self._coordinator.links), os.getpid(), VERSION)

    async def me(self, call: Call) -> api.Me:
        return api.Me(call.caller.name, call.caller.is_admin)

    async def nodes(self, call: Call, query: api.Slice) -> list[api.NodeInfo]:
        cluster = self._coordinator.present()
        return [overview.node(cluster, name) for name in call.page_of(sorted(cluster.nodes.rows), str, query)]

    async def node(self, call: Call) -> api.NodeInfo:
        cluster = self._coordinator.present()
        return overview.node(cluster, administration.find_node(self._coordinator, call.part("name")).record.name)

    async def queues(self, call: Call, query: api.Slice) -> list[api.QueueInfo]:
        return call.page_of(overview.queues(self._coordinator.present()), lambda one: one.name, query)

    async def volumes(self, call: Call, query: api.Slice) -> list[api.VolumeInfo]:
        return call.page_of(overview.volumes(self._coordinator.present()), lambda one: f"{one.user}/{one.name}", query)

    async def policy(self, call: Call) -> Policy:
        return self._coordinator.present().policy

    async def tasks(self, call: Call, query: api.Slice) -> list[api.RunningTask]:
        tasks = Views(self._coordinator).running_tasks()
        return call.page_of(tasks, lambda one: f"{one.job:019}.{one.task or 0:019}", query)

    async def history(self, call: Call, query: api.Page) -> api.History:
        page = Views(self._coordinator).past(query)
        if page.after is not None:
            call.goes_on_after(page.after)
        return page

    async def usage(self, call: Call, query: UsageQuery) -> UsageReport:
        return accounting.report(self._coordinator, query)

    async def dry_run(self, call: Call, body: api.Submission) -> list[api.Why]:
        return submitting.dry_run(self._coordinator, call.caller, body)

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

    async def why(self, call: Call) -> api.Why:
        target = await self._planned(call)
        why = Views(self._coordinator).why(target, call.caller.is_admin)
        return await elsewhere.complete_why(self._coordinator, target, why)

    async def job(self, call: Call) -> api.JobDetail:
        target = await self._planned(call)
        return await elsewhere.complete(self._coordinator, target, Views(self._coordinator).detail(target))

    async def _infos(self, targets: list[Target]) -> list[api.JobInfo]:
        views = Views(self._coordinator)
        infos = [views.info(target) for target in targets]
        for number, target in enumerate(targets):
            if target.position is not None:
                infos[number] = await elsewhere.complete(self._coordinator, target, infos[number])
        return infos

    async def environment(self, call: Call) -> dict[str, str]:
        views = Views(self._coordinator)
        return views.environment(find(self._coordinator, call.part("id")).job)

    async def jobs(self, call: Call, query: api.Listing) -> api.JobPage:
        coordinator, views = self._coordinator, Views(self._coordinator)
        if query.ids:
            targets = [find(coordinator, id) for id in query.ids]
            return api.JobPage(await self._infos(targets), len(targets))
        found = coordinator.history.page(replace(query, limit=query.limit + 1))
        jobs = [views.info(Target(job)) for job in found[: query.limit]]
        if len(found) > len(jobs):
            call.goes_on_after(jobs[-1].id)
        if query.all or query.filtered:
            return api.JobPage(jobs, coordinator.history.count(query))
        return api.JobPage(jobs, len(coordinator.cluster.jobs))

    async def wait(self, call: Call, body: api.Wait) -> api.Progress:
        coordinator = self._coordinator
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
        return progress
