"""The routes that the page draws from. They tell nothing that the rest of the API would not tell the same user."""

from collections.abc import Callable
from functools import wraps
from itertools import islice

from aiohttp import web
from msgspec.structs import replace

from dibs_coordinator.gateway import elsewhere, overview
from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.gateway.clusters import Clusters
from dibs_coordinator.gateway.entrance import Entrance
from dibs_coordinator.gateway.http import Call, Handle
from dibs_coordinator.gateway.queries import Queries
from dibs_coordinator.gateway.status import searching, summaries, tail
from dibs_coordinator.gateway.status.metrics import Metrics
from dibs_coordinator.gateway.status.pacing import Answers
from dibs_coordinator.gateway.status.recorder import Recorder
from dibs_coordinator.gateway.status.texts import JobTexts
from dibs_coordinator.gateway.views import Views
from dibs_coordinator.service.administration import find_node
from dibs_coordinator.service.dispatcher import Dispatcher
from dibs_coordinator.service.lookup import find
from dibs_shared import status
from dibs_shared.api import Cursor, Why

_TASKS_SHOWN, _PLANNED_SHOWN = 256, 100


def _shared(by_user: bool = False) -> Callable[[Handle], Handle]:
    """Callers who ask the same get the same answer, for a moment."""

    def decorate(make: Handle) -> Handle:
        @wraps(make)
        async def handle(board: "Board", call: Call, **given: object) -> web.Response:
            async def respond() -> web.Response:
                return call.reply(await make(board, call, **given))

            return await board.answers.get(call.request, call.caller.name * by_user, respond)

        return handle

    return decorate


class Board:
    def __init__(self, agents: Agents, entrance: Entrance, dispatcher: Dispatcher) -> None:
        self._coordinator, self._agents, self._entrance = agents.coordinator, agents, entrance
        self._clusters, self._texts = Clusters(self._coordinator, dispatcher), JobTexts(self._coordinator)
        self.recorder, self.answers = Recorder(self._coordinator), Answers()
        self.metrics = Metrics(self._coordinator, self.recorder)

    @_shared()
    async def overview(self, call: Call, query: status.OverviewQuery) -> status.Overview:
        door, span = self._entrance.door, query.span
        link = f"https://{door.address}/" if door and self._coordinator.settings.listen else None
        return summaries.whole(self._coordinator.present(), self.recorder, span, link)

    @_shared(by_user=True)
    async def waits(self, call: Call) -> status.Waits:
        return searching.waits(self._coordinator, call.caller.name)

    @_shared()
    async def nodes(self, call: Call, query: status.NodesQuery) -> status.FoundNodes:
        return searching.nodes(self._coordinator.present(), query)

    @_shared()
    async def node(self, call: Call) -> status.NodeStatus:
        views, cluster = Views(self._coordinator), self._coordinator.cluster
        host = find_node(self._coordinator, call.part("name"))
        tasks = views.running_tasks(cluster.slots[id] for id in islice(host.slots, _TASKS_SHOWN))
        return status.NodeStatus(overview.node(cluster, host.record.name), tasks)

    @_shared()
    async def queues(self, call: Call) -> status.Queues:
        return summaries.queues(self._coordinator.present(), self.recorder)

    @_shared()
    async def jobs(self, call: Call, query: status.JobsQuery) -> status.FoundJobs:
        self._texts.read_ahead()
        return await searching.jobs(self._coordinator, self._texts, query)

    @_shared()
    async def job(self, call: Call) -> status.JobStatus:
        coordinator, views = self._coordinator, Views(self._coordinator)
        target = find(coordinator, call.part("id"))
        job = await elsewhere.complete(coordinator, target, views.detail(target))
        return status.JobStatus(replace(job, refusals={}), self.recorder.job_plot(target.job.id))

    @_shared(by_user=True)  # What would start a job depends on who asks.
    async def why(self, call: Call) -> Why:
        return await Queries(self._coordinator).why(call)

    async def tail(self, call: Call) -> Cursor:
        self._coordinator.flush()
        return await tail.find(self._agents, find(self._coordinator, call.part("id")))

    @_shared()
    async def plan(self, call: Call) -> status.PlanStatus:
        plan = self._clusters.present_plan(summaries.load(self._coordinator.present()))
        both = [(job.grams, job.grams_at_once) for job in plan.jobs if job.grams is not None and job.grams_at_once]
        grams, at_once = (sum(pair[which] for pair in both) for which in (0, 1))
        return status.PlanStatus(replace(plan, jobs=plan.jobs[:_PLANNED_SHOWN]), len(plan.jobs), grams, at_once)
