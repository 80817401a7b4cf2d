"""`/metrics`. Labels name queues and states, never jobs or users, so the number of series is bounded."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from aiohttp import web
from prometheus_client import Metric, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily
from prometheus_client.exposition import choose_encoder

from dibs_coordinator.core.cluster import Cluster
from dibs_coordinator.gateway import overview
from dibs_coordinator.gateway.http import Call
from dibs_coordinator.gateway.status import summaries
from dibs_coordinator.gateway.status.recorder import Recorder, Use, capacity, total
from dibs_coordinator.service.coordinator import Coordinator
from dibs_shared import VERSION

MAX_NODES_NAMED = 100
_UNITS = {"cpus": ("cpus", "CPUs"), "mem": ("memory_bytes", "Memory"), "gpus": ("gpus", "GPUs")}
_OF_QUEUES = {
    "deserved": ("deserved", "that the queue is due"),
    "requested": ("used", "that its running tasks hold"),
    "waiting": ("waiting", "that its tasks in line ask for"),
}


def _gauge(name: str, help: str, labels: list[str], rows: Iterable[tuple[*tuple[str, ...], float]]) -> Metric:
    family = GaugeMetricFamily(f"dibs_{name}", help, labels=labels)
    for *values, amount in rows:
        family.add_metric(values, amount)
    return family


class Metrics:
    def __init__(self, coordinator: Coordinator, recorder: Recorder) -> None:
        self._coordinator, self._recorder, self._registry = coordinator, recorder, coordinator.counters.registry
        disable_created_metrics()  # type: ignore[no-untyped-call]
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    async def serve(self, call: Call) -> web.Response:
        for queue in self._coordinator.present().queues.by_name.values():
            if not queue.children:
                self._coordinator.counters.begin(queue.name)
        encode, content_type = choose_encoder(call.request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": content_type})

    def collect(self) -> Iterator[Metric]:
        cluster, store = self._coordinator.cluster, self._coordinator.store
        yield InfoMetricFamily("dibs_build", "The coordinator's version.", {"version": VERSION})
        yield from self._nodes(cluster)
        yield from self._queues(cluster)
        yield from self._jobs(cluster)
        yield _gauge("store_size_bytes", "Size of the store's main file.", [], [(store.path.stat().st_size,)])
        yield _gauge("store_free_bytes", "Free space on the store's disk.", [], [(shutil.disk_usage(store.path).free,)])

    def _nodes(self, cluster: Cluster) -> Iterator[Metric]:
        yield _gauge("nodes", "Nodes by state.", ["state"], summaries.node_states(cluster).items())
        named = summaries.worst_first(summaries.unhealthy(cluster))[:MAX_NODES_NAMED]
        rows = ((host.record.name, overview.node_state(host), 1) for host in named)
        yield _gauge("node_unhealthy", f"Nodes that take no work; up to {MAX_NODES_NAMED}.", ["node", "state"], rows)
        barred = sum(len(host.barred_cards) for host in cluster.nodes.hosts if host.record.hardware.gpus)
        yield _gauge("barred_gpus", "GPUs that are faulty, or in use outside dibs.", [], [(barred,)])
        for resource, amount in capacity(cluster).items():
            unit, noun = _UNITS[resource]
            yield _gauge(f"capacity_{unit}", f"{noun} that there is to share.", [], [(amount,)])

    def _queues(self, cluster: Cluster) -> Iterator[Metric]:
        """Only those that hold jobs, and not their parents, so that sums are right."""
        queues = [one for one in overview.queues(cluster) if not cluster.queues.by_name[one.name].children]
        uses = defaultdict[str, list[Use]](list)
        for (name, _), use in self._recorder.by_account.items():
            uses[name].append(use)
        for resource, (unit, noun) in _UNITS.items():
            for kind, (field, meaning) in _OF_QUEUES.items():
                rows = [(one.name, getattr(one, field).get(resource, 0)) for one in queues]
                yield _gauge(f"queue_{kind}_{unit}", f"{noun} {meaning}.", ["queue"], rows)
            rows = [(one.name, total(uses[one.name]).used(resource)) for one in queues]
            yield _gauge(f"queue_used_{unit}", f"{noun} that its tasks were measured to use.", ["queue"], rows)
        rows = [(one.name, one.share) for one in queues]
        yield _gauge("queue_share_ratio", "The largest part of any resource that it holds.", ["queue"], rows)
        since = dict.fromkeys((one.name for one in queues), cluster.now)
        for line in cluster.lines.by_key.values():
            since[line.queue.name] = min(since[line.queue.name], line.since)
        rows = [(name, cluster.now - at) for name, at in since.items()]
        yield _gauge("queue_longest_wait_seconds", "For which like jobs have had no start.", ["queue"], rows)

    def _jobs(self, cluster: Cluster) -> Iterator[Metric]:
        running = Counter(cluster.jobs[id].ask.queue for id in cluster.leases_of)
        in_line, tasks = Counter[str](), Counter[str]()
        for line in cluster.lines.by_key.values():
            in_line[line.queue.name] += len(line.members) - len(line.members.keys() & cluster.leases_of.keys())
            tasks[line.queue.name] += line.tasks
        queues = [queue for queue in cluster.queues.by_name.values() if not queue.children]
        rows = []
        for queue in queues:
            counts = {"running": running[queue.name], "pending": in_line[queue.name]}
            counts["blocked"] = queue.jobs - sum(counts.values())
            rows += [(queue.name, state, count) for state, count in counts.items()]
        yield _gauge("jobs", "Unfinished jobs. Blocked ones are held, or wait for others.", ["queue", "state"], rows)
        yield _gauge("waiting_tasks", "Tasks in line.", ["queue"], [(one.name, tasks[one.name]) for one in queues])
