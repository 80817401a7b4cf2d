"""The routes that only look."""

import asyncio
import os
from contextlib import suppress

from dibs_coordinator.gateway import elsewhere, overview
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.gateway.views import Views
from dibs_coordinator.service import accounting, administration, submitting
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.lookup import Target, find, find_all
from dibs_coordinator.service.slices import paced, sliced
from dibs_shared import VERSION, api
from dibs_shared.settings import Policy
from dibs_shared.usage import UsageQuery, UsageReport

_TOTALS_KEPT = 64


class Queries:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._totals: dict[tuple[object, ...], int] = {}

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
        coordinator, jobs = self._coordinator, list[api.JobInfo]()
        coordinator.flush()
        if query.ids:
            targets = find_all(coordinator, map(api.parse_id, map(str, query.ids)))
            return api.JobPage(await self._infos(targets), len(targets))
        async for block in paced(coordinator, coordinator.history.blocks(query.all, query.after, query.newest_first)):
            views, found = Views(coordinator), coordinator.history.page(query, block, query.limit + 1 - len(jobs))
            jobs += [views.info(Target(coordinator.cluster.jobs.get(job.id, job))) for job in found]
            if len(jobs) > query.limit:
                call.goes_on_after(jobs[-2].id)
                return api.JobPage(jobs[:-1], await self._total(query))
        return api.JobPage(jobs, len(jobs) if query.after is None else await self._total(query))

    async def _total(self, query: api.Listing) -> int:
        """A later page repeats the count that was made for a first one. Counting for each would be quadratic."""
        coordinator, key = self._coordinator, (query.all, query.user, query.queue, query.name)
        if not (query.all or query.filtered):
            return len(coordinator.cluster.jobs)
        total = self._totals.pop(key, None)
        if total is None or query.after is None:
            blocks = paced(coordinator, coordinator.history.blocks(query.all))
            total = sum([coordinator.history.count(query, block) async for block in blocks])
        self._totals[key] = total
        if len(self._totals) > _TOTALS_KEPT:
            del self._totals[next(iter(self._totals))]
        return total

    async def wait(self, call: Call, body: api.Wait) -> api.Progress:
        coordinator, parts = self._coordinator, sliced([api.parse_id(str(id)) for id in body.ids])
        targets = [target async for names in paced(coordinator, parts) for target in find_all(coordinator, names)]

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
        progress, infos = api.Progress(tasks=0, ended=0, failed=0), list[api.JobInfo]()
        async for names in paced(coordinator, parts):
            for target in (targets := find_all(coordinator, names)):
                progress.tasks += len(target.positions)
                if target.position is None:
                    progress.ended += target.job.size - target.job.unfinished
                    progress.failed += target.job.failed
                else:
                    progress.ended += not unfinished(target)
            if progress.ended == progress.tasks:
                infos += await self._infos(targets)
        progress.jobs = infos if progress.ended == progress.tasks else None
        return progress
