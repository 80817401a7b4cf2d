"""The routes about other clusters: registering them, and the plan for them."""

import time
from itertools import pairwise

from msgspec import structs

from dibs_coordinator.core.model import Failure
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.planner.problem import SLOT_SECONDS
from dibs_coordinator.service import administration, forecasts, remotes
from dibs_coordinator.service.book import Known
from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.dispatcher import Dispatcher
from dibs_shared import api, carbon
from dibs_shared.carbon import ANY, LOCAL, ClusterChange, ClusterInfo, Load, PlanInfo, PlannedJob
from dibs_shared.errors import BadInput, Conflict, NotFound
from dibs_shared.moments import format_moment
from dibs_shared.services import check_node_name
from dibs_shared.tokens import parse_token

_SLOTS_SHOWN = 96


class Clusters:
    def __init__(self, coordinator: Coordinator, dispatcher: Dispatcher) -> None:
        self._coordinator, self._dispatcher = coordinator, dispatcher

    def _find(self, name: str) -> Known:
        if name not in self._coordinator.book.clusters:
            raise NotFound(f"There is no cluster {name[:70]!r}. `dibs cluster ls` lists them.")
        return self._coordinator.book.clusters[name]

    async def add(self, call: Call, body: ClusterChange) -> ClusterInfo:
        name, change, known = call.part("name"), body, self._coordinator.book.clusters
        check_node_name(name)
        if name in known and name != LOCAL and known[name].token == change.token:
            return await self._change(known[name], change)  # The request has come again.
        if name in (*known, ANY):
            raise BadInput(f"The name {name} is taken. `dibs cluster set` changes a cluster.")
        if len(known) >= carbon.MAX_CLUSTERS or not change.token:
            raise BadInput(f"A cluster needs a token, and there may be {carbon.MAX_CLUSTERS}.")
        return await self._change(Known(name), change)

    async def set(self, call: Call, body: ClusterChange) -> ClusterInfo:
        return await self._change(self._find(call.part("name")), body)

    async def _change(self, before: Known, change: ClusterChange) -> ClusterInfo:
        coordinator, series, values = (
            self._coordinator,
            change.intensity,
            carbon.CLUSTER_OPTIONS.read_all(change.options),
        )
        power, grid = (
            {key: values[key] for key in values.keys() & kind} for kind in (carbon.POWER_OPTIONS, carbon.GRID_OPTIONS)
        )
        if series and grid.get("zone"):
            raise BadInput("--zone and --intensity are two sources for the same figures. Give one.")
        if series and not (
            len(series.times) == len(series.grams) > 1
            and series.grams[-1] is None
            and all(a < b for a, b in pairwise(series.times))
        ):
            raise BadInput("intensity: the times must rise, each with a value, and the last value must be null.")
        grid |= {"zone": None} if series else {}
        known = structs.replace(
            before, power=structs.replace(before.power, **power), grid=structs.replace(before.grid, **grid)
        )
        known.has_file = bool(series) or (before.has_file and "zone" not in grid)
        if change.token:
            await self._introduce(known, change.token)
        with coordinator.changing():
            if known.grid.zone != before.grid.zone:
                known.fetched_at = 0
                coordinator.book.forget_intensity(known.name, time.time())
            if series:
                coordinator.book.add_intensity(known.name, series)
            coordinator.book.save_cluster(known)
        await coordinator.committed()
        self._dispatcher.follow_clusters()
        if known.name in self._dispatcher.remotes:
            await self._dispatcher.remotes[known.name].ask_now()
        if grid:
            await self._dispatcher.forecasts.refresh(known.name)
        self._dispatcher.replan()
        return self._info(known, time.time())

    async def _introduce(self, known: Known, token: str) -> None:
        if known.name == LOCAL or parse_token(token).kind != "user":
            raise BadInput("Only another cluster takes a token, made there by `dibs token create --user NAME`.")
        me = await remotes.call(token, "GET", "/v1/me", api.Me)
        id = (await remotes.call(token, "POST", "/v1/handovers", carbon.Receipts, carbon.Orders())).cluster
        ids = {
            one.id or self._coordinator.store.cluster_id: one.name for one in self._coordinator.book.clusters.values()
        }
        if ids.get(id, known.name) != known.name:
            raise BadInput(f"That token is for the cluster that is known here as {ids[id]}.")
        if known.id not in ("", id):
            raise BadInput(f"That token is for another cluster than {known.name}. Add it under another name.")
        for record in () if me.admin else self._coordinator.book.unfinished.values():
            if (
                record.is_elsewhere
                and record.cluster == known.name
                and self._coordinator.job(record.job).ask.user != me.user
            ):
                raise Conflict(f"That token carries only jobs of {me.user}, and another's job {record.job} is there.")
        known.token, known.id, known.user = token, id, None if me.admin else me.user

    async def remove(self, call: Call, body: api.Settings) -> api.Ids:
        coordinator, force = self._coordinator, administration.allow_only(body.options, "force").get("force")
        if (name := self._find(call.part("name")).name) == LOCAL:
            raise BadInput("This cluster cannot be removed. `dibs cluster set local --zone none` stops its forecast.")
        there = [
            one
            for one in coordinator.book.unfinished.values()
            if one.is_elsewhere and one.cluster == name and one.job in coordinator.present().jobs
        ]
        if there and not force:
            raise Conflict(f"Job {there[0].job} is on {name}. Wait for it, cancel it, or give it up with --force.")
        for record in there:
            lost = Failure(0, "node-lost", None, f"Cluster {name} was removed. The job may still be running there.")
            remotes.end_elsewhere(coordinator, record, api.State.FAILED, lost)
        with coordinator.changing():
            coordinator.book.remove_cluster(name)
        self._dispatcher.follow_clusters()
        self._dispatcher.replan()
        await coordinator.committed()
        return api.Ids([])

    def _info(self, known: Known, now: float, with_forecast: bool = False, load: Load | None = None) -> ClusterInfo:
        site, remote = self._dispatcher.site(known, now, load), self._dispatcher.remotes.get(known.name)
        forecast, load = None if site.is_stale else site.forecast, site.load
        notes = [remote.problem if remote else "", f"It takes only jobs of {known.user}." * bool(known.user)]
        if failure := self._dispatcher.forecasts.failures.get(known.name):
            notes.append(f"{failure[0].upper()}{failure[1:]}.")
        if site.is_stale:
            why = (
                "its file does not cover the present"
                if known.has_file
                else f"the last came at {format_moment(known.fetched_at, now)}"
                if known.fetched_at
                else "none has come"
            )
            notes.append(f"Its forecast is stale ({why}), so jobs that may run there do not wait.")
        starts = [max(now, (now // SLOT_SECONDS + slot) * SLOT_SECONDS) for slot in range(_SLOTS_SHOWN + 1)]
        return ClusterInfo(
            name=known.name,
            address=parse_token(known.token).address if known.token else None,
            state="silent" if remote and remote.load is None else "up",
            note=" ".join(filter(None, notes)),
            zone=known.grid.zone,
            source="a file" if known.has_file else forecasts.service_of(known.grid) if known.grid.zone else None,
            intensity=forecast.mean(now, now) if forecast else None,
            forecast_until=forecast.known_until(now) if forecast else None,
            cpus=load.capacity[0],
            cpus_requested=min(load.capacity[0], sum(amounts[0] for _, amounts in (*load.ordinary, *load.flexible))),
            gpus=load.capacity[2],
            forecast=[forecast.mean(*slot) for slot in pairwise(starts)] if forecast and with_forecast else [],
            **structs.asdict(known.power),
        )

    async def listing(self, call: Call, query: api.Slice) -> list[ClusterInfo]:
        now = self._coordinator.present().now
        clusters = [self._info(known, now) for known in self._coordinator.book.clusters.values()]
        return call.page_of(clusters, lambda one: one.name, query)

    async def plan(self, call: Call) -> PlanInfo:
        await self._dispatcher.settled()
        return self.present_plan()

    def present_plan(self, local: Load | None = None) -> PlanInfo:
        cluster, dispatcher, book = self._coordinator.present(), self._dispatcher, self._coordinator.book
        clusters = [
            self._info(known, cluster.now, with_forecast=True, load=local if name == LOCAL else None)
            for name, known in book.clusters.items()
        ]
        notes = [f"{one.name}: {one.note}" for one in clusters if one.note]
        if dispatcher.failure:
            notes.append(f"The solver failed ({dispatcher.failure}), so jobs run rather than wait.")
        if not any(one.source for one in clusters):
            notes.append("No cluster has a forecast, so no job waits. See `dibs cluster set --help`.")
        if not cluster.policy.carbon:
            notes.append("The policy has carbon=false, so jobs are planned for the earliest finish.")
        if len({one.grid.is_british for one in book.clusters.values() if one.grid.zone}) > 1:
            notes.append("The Carbon Intensity API counts only generation, so it flatters its clusters beside others.")
        jobs = [
            PlannedJob(
                id,
                job.name,
                job.ask.user,
                step.cluster,
                step.start_at,
                step.pieces,
                record.deadline,
                step.grams,
                step.grams_at_once,
            )
            for id, step in dispatcher.steps.items()
            if (job := cluster.jobs.get(id)) and (record := book.unfinished.get(id)) and record.is_movable
        ]
        jobs.sort(key=lambda job: (job.start_at, job.id))
        return PlanInfo(dispatcher.made_at, cluster.now // SLOT_SECONDS * SLOT_SECONDS, notes, clusters, jobs)
