"""This cluster's own ended jobs, on the nodes and queues that it has now."""

from collections.abc import Iterable

from msgspec import structs

from dibs.client import Client
from dibs.scenariofile import read_scenario
from dibs_shared import api
from dibs_shared.errors import BadInput
from dibs_shared.scenario import MAX_JOBS, Scenario, SimulatedJobs, SimulatedNodes
from dibs_shared.settings import ROOT, Policy, QueueSpec, changed_policy


def read_history(client: Client, changes: str | None) -> tuple[Scenario, Policy]:
    """`changes` names a scenario whose nodes replace the cluster's, and whose queues replace their namesakes."""
    other = read_scenario(changes, needs_nodes=False) if changes else Scenario([], [], [])
    if other.jobs or other.clusters:
        raise BadInput(
            f"{changes} has jobs or clusters, but with --history it gives only nodes and queues. Remove them."
        )
    queues = {queue.name: queue for queue in (*map(_queue, client.queues()), *other.queues)}
    nodes = other.nodes or list(map(_node, client.nodes()))
    scenario = Scenario(nodes, list(queues.values()), _jobs(client.history()), is_replay=True)
    return scenario, changed_policy(Policy(), client.policy())


def _jobs(past: Iterable[api.PastJob]) -> list[SimulatedJobs]:
    jobs: dict[int, SimulatedJobs] = {}
    began = None
    for job in past:
        began, spec = job.submitted_at if began is None else began, job.spec
        # No task fails in a replay, so whatever a job waited for, it now waits for that job's end.
        parents = [str(id) for id in (*spec.after, *spec.after_any, *spec.after_fail) if id in jobs]
        spec = structs.replace(spec, after=[], after_any=[], after_fail=[], hold=False, volume=[], env={}, cwd="/")
        after, at = {"after_any": parents} if parents else {}, max(0, job.submitted_at - began)
        jobs[job.id] = SimulatedJobs(spec, f"job {job.id}", after, at, job.runs, job.user, name=str(job.id))
        if len(jobs) > MAX_JOBS:
            raise BadInput(f"The history has more jobs than the limit of {MAX_JOBS:,}.")
    if not jobs:
        raise BadInput("This cluster has no ended jobs to replay yet.")
    return list(jobs.values())


def _node(node: api.NodeInfo) -> SimulatedNodes:
    numa = [zone for zone in node.numa if zone.cores]
    threads = max((len(core) for zone in numa for core in zone.cores), default=1)
    is_regular = numa and node.cpus % (len(numa) * threads) == 0
    return SimulatedNodes(
        node.name,
        cpus=node.cpus,
        mem=_amount("mem", node.mem),
        disk=_amount("disk", node.disk),
        gpus=node.gpus,
        gpu_type=" ".join(dict.fromkeys(card.model for card in node.cards)),
        numa=len(numa) if is_regular else 1,
        threads=threads if is_regular else 1,
        labels=node.labels,
        taints=node.taints,
        resources=_amounts(node.resources) or {},
    )


def _queue(queue: api.QueueInfo) -> QueueSpec:
    """Without its limits on who may ask for what: the jobs were let in once."""
    spec = QueueSpec(queue.name, queue.parent or ROOT, queue.weight, queue.priority, reclaimable=queue.reclaimable)
    spec.cap, spec.guarantee, spec.deserved = map(_amounts, (queue.cap, queue.guarantee_as_set, queue.deserved_as_set))
    return spec


def _amounts(amounts: dict[str, float]) -> dict[str, str] | None:
    return {resource: _amount(resource, amount) for resource, amount in amounts.items()} or None


def _amount(resource: str, amount: float) -> str:
    return f"{amount / 1024:f}K" if resource in ("mem", "disk") else f"{amount:f}"
