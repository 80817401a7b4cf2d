"""What is let in. What could never run, or may not, is refused here, with the reason."""

from operator import attrgetter
from zlib import crc32

import numpy as np
from msgspec import msgpack, structs

from dibs_coordinator.core import filters, volumes
from dibs_coordinator.core.cluster import Cluster, shared_copy
from dibs_coordinator.core.model import Amounts, Ask, Condition, Gang, Job, Shape, Where
from dibs_coordinator.core.queue_rules import find_queue, open_queue
from dibs_coordinator.core.queues import Queue, amounts_of
from dibs_shared.errors import BadInput, NeverFits, NotFound
from dibs_shared.spec import MAX_NAME_LENGTH, OPTIONS, JobSpec, parse_volume
from dibs_shared.units import count_of, describe_amount, format_size, parse_duration, parse_size

_MAX_PROGRAM_LENGTH = 4096
# Jobs that differ only in these are judged once. A new option counts as a difference until it is named here.
_NOT_JUDGED = (
    *("command", "name", "env", "cwd", "output", "array", "each", "hold", "after", "after_any", "after_fail"),
    *("retries", "signal", "deadline", "suspendable", "cluster"),
)
_options_judged = attrgetter(*(name for name in OPTIONS if name not in _NOT_JUDGED))
_encode = msgpack.Encoder().encode
_CANNOT = {
    "cores": "No node has that many cores. Lower --cores; `dibs node show` lists them.",
    "numa": "No NUMA node has that many CPUs and that much memory. Ask for less, or drop --numa single.",
    "bridge": "No node offers a bridge, which needs an agent that is root and has --bridge. Drop --network.",
}


class Admitter:
    """For one request. Like jobs are judged once."""

    def __init__(self, cluster: Cluster, must_fit: bool = True) -> None:
        self._cluster, self._must_fit = cluster, must_fit
        self._judged: dict[tuple[str, bytes], Ask] = {}
        self._new_volumes: dict[str, int] = {}

    def admit(self, id: int, spec: JobSpec, user: str, is_admin: bool, now: float, already_in: str = "") -> Job:
        """Fills the queue's defaults into the spec."""
        cluster = self._cluster
        queue = find_queue(cluster, already_in) if spec.queue == already_in else open_queue(cluster, spec.queue, user)
        for above in queue.path:
            own = above.spec
            if not spec.best_effort:
                spec.cpus = own.default_cpus if spec.cpus is None and not spec.cores else spec.cpus
                spec.mem = spec.mem or own.default_mem
            spec.time = spec.time or own.default_time or own.max_time
        if spec.volume:
            spec.per_node = spec.tasks
        per_node = spec.per_node or 1
        minimum = min(spec.tasks or 1, -(-(spec.min_tasks or spec.tasks or 1) // per_node) * per_node)
        key = user, _encode(_options_judged(spec))
        ask, retry_mem = self._judged.get(key), parse_size(spec.retry_mem) if spec.retry_mem else 0
        if ask is None:
            ask = _make_ask(cluster, spec, user, self._volumes(spec, user))
            asks = {"--mem": ask}
            if retry_mem:
                asks["--retry-mem"] = structs.replace(ask, shape=structs.replace(ask.shape, mem=retry_mem))
            for mem_option, one in asks.items():
                _check_limits(queue, one, spec.tasks or 1, is_admin)
                if not self._must_fit:
                    continue
                if cluster.nodes.hosts and cluster.eligible.fits_somewhere(one.shape) < min(minimum, per_node):
                    raise NeverFits(_why_no_node(cluster, one.shape, min(minimum, per_node), mem_option))
                _check_fits_as_a_whole(cluster, queue, one, minimum, min(minimum, per_node))
            self._judged[key] = ask

        program, indices = spec.command[0], spec.indices
        name = spec.name or program.rpartition("/")[2][:MAX_NAME_LENGTH]
        job = Job(
            id,
            name,
            program[:_MAX_PROGRAM_LENGTH],
            ask,
            now,
            indices.size,
            indices.at_once,
            spec.retries,
            held=spec.hold,
        )
        job.retry_mem, job.once, job.is_array = retry_mem, spec.once, bool(spec.array) and indices.size == 1
        if not (spec.node or spec.on or spec.script or "{}" in program):
            job.launch = crc32(f"{program} {spec.cwd} {(spec.output or '').rpartition('/')[0]}".encode())
        if spec.tasks:
            job.gang = Gang(minimum, spec.per_node or 0, spec.within, led=spec.led)
            if (
                spec.within
                and self._must_fit
                and cluster.nodes.hosts
                and len(cluster.eligible.domains(spec.within)[1]) == 1
            ):
                raise NeverFits(f"--within: no node has the label {spec.within}. `dibs node label` sets it.")
        if spec.after or spec.after_any or spec.after_fail or spec.after_unsuccessful:
            by_condition: dict[Condition, list[int]]
            by_condition = {"succeeded": spec.after, "ended": spec.after_any, "failed": spec.after_fail}
            by_condition["unsuccessful"] = spec.after_unsuccessful
            job.dependencies = [(parent, kind) for kind, parents in by_condition.items() for parent in parents]
        return job

    def _volumes(self, spec: JobSpec, user: str) -> Amounts:
        sizes = {}
        for name, asked in map(parse_volume, spec.volume):
            known = self._cluster.volumes.get((user, name))
            if known and asked and not volumes.exists(self._cluster, known):
                known = None
            sizes[name] = known.size if known else self._new_volumes.setdefault(name, asked)
            if not sizes[name]:
                raise NotFound(f"--volume: you have no volume {name}. To make it, give a size: {name}:10G.")
            if asked not in (0, sizes[name]):
                raise BadInput(f"--volume: {name} exists, with {format_size(sizes[name])}. Leave the size out.")
        return tuple(sorted(sizes.items()))


def _make_ask(cluster: Cluster, spec: JobSpec, user: str, volumes: Amounts) -> Ask:
    threads, needs_root = cluster.nodes.widest_core if spec.cores else 1, cluster.owner not in (None, user)
    more = {"disk": parse_size(spec.disk) if spec.disk else 0, "bridge": 1000 * (spec.network == "bridge")}
    shape = Shape(
        round(spec.cpu_count * 1000) * threads,
        parse_size(spec.mem) if spec.mem else 0,
        round(spec.gpus * 1000),
        tuple(sorted(pair for pair in (amounts_of(spec.resource) | more).items() if pair[1])),
        Where(tuple(spec.on), tuple(spec.tolerate), spec.node, spec.gpu_type, needs_root),
        spec.best_effort,
        spec.cores or 0,
        spec.numa,
        volumes,
    )
    time, grace = parse_duration(spec.time) if spec.time else None, parse_duration(spec.grace)
    return shared_copy(Ask(spec.queue, user, shape, spec.priority, time, grace, spec.no_preempt, spec.protected))


def _check_limits(queue: Queue, ask: Ask, tasks: int, is_admin: bool) -> None:
    if not is_admin and ask.priority > (most := max(0, queue.inherited("max_priority") or 0)):
        raise BadInput(f"--priority: queue {queue.name} allows up to {most}. Lower it, or ask an admin.")
    if ask.protected and not is_admin and not any(above.spec.allow_protected for above in queue.path):
        raise BadInput(f"--protected: queue {queue.name} does not allow it. Drop it, or ask an admin.")
    for above in queue.path:
        if above.spec.max_time and (ask.time or 0) > parse_duration(above.spec.max_time):
            raise BadInput(f"--time: queue {above.name} allows up to {above.spec.max_time}. Lower it.")
        for resource, most in amounts_of(above.spec.max_job).items():
            if (asked := tasks * dict(ask.shape.amounts).get(resource, 0)) > most:
                raise NeverFits(
                    f"This job asks for {describe_amount(resource, asked)}, but queue {above.name} allows one "
                    f"job {describe_amount(resource, most)}. Ask for less, or use another --queue."
                )


def _check_fits_as_a_whole(cluster: Cluster, queue: Queue, ask: Ask, minimum: int, per_node: int) -> None:
    nodes, shape = cluster.nodes, ask.shape
    if nodes.hosts and shape.volumes:
        whole = cluster.with_space(ask, per_node).shape
        counts = np.array([nodes.count_on(row, whole, when_empty=True) for row in range(len(nodes.hosts))])
        volumes.restrict(cluster, ask, counts)
        if not (counts * cluster.eligible.matching(shape.where) >= per_node).any():
            where = ", ".join(
                f"{one.name} is on {one.node}" if one.node else f"{one.name} needs {format_size(one.size)}"
                for one in volumes.of(cluster, ask)
            )
            raise NeverFits(f"--volume: no node can take this job with its volumes ({where}). Ask for less.")
    if not queue.bounded and minimum == 1:
        return
    everything = {name: int(nodes.capacity[name].sum()) for name, _ in shape.amounts if name in nodes.capacity}
    totals = everything | nodes.pools if nodes.hosts else dict.fromkeys(dict(shape.amounts), 1 << 62)
    headroom = cluster.queues.headroom(queue, ask, when_idle=totals)
    if headroom.queue and headroom.tasks < minimum:
        resource, name = headroom.resource, headroom.queue.name
        if headroom.guarantees:
            limit = f"what is guaranteed to other queues leaves {queue.name} less than that"
        else:
            limit = f"queue {name} is capped at {describe_amount(resource, headroom.queue.cap[resource])}"
    elif short := [name for name, amount in shape.amounts if minimum * amount > totals.get(name, 0)]:
        resource, limit = (short[0], f"the whole cluster has {describe_amount(short[0], totals.get(short[0], 0))}")
    else:
        return
    asked = describe_amount(resource, minimum * dict(shape.amounts)[resource])
    fix = "Lower --tasks or --min-tasks" if minimum > 1 else "Ask for less"
    raise NeverFits(f"This job needs {asked} at once, but {limit}. {fix}, or use another --queue.")


def _why_no_node(cluster: Cluster, shape: Shape, tasks: int, mem_option: str) -> str:
    nodes, left = cluster.nodes, cluster.eligible.matching(shape.where).copy()
    if not left.any():
        reasons = [filters.first_refusal(host.record, shape.where) or "" for host in nodes.hosts]
        found = ", ".join(
            f"{reasons.count(name)} {one.wording}" for name, one in filters.FILTERS.items() if name in reasons
        )
        options = " or ".join(one.option for name, one in filters.FILTERS.items() if name in reasons)
        return f"No node can take this job. Of {count_of(len(reasons), 'node')}: {found}. Check {options}."
    among = "the largest node" if left.all() else "the largest node that it may use"
    for resource, counts in nodes.counts_by_resource(shape, when_empty=True):
        asked = (
            count_of(tasks * shape.cores, "core")
            if resource == "cores"
            else describe_amount(resource, tasks * dict(shape.amounts).get(resource, 0))
        )
        if not (counts[left] >= tasks).any():
            if resource in _CANNOT:
                return _CANNOT[resource]
            most = describe_amount(resource, int(nodes.capacity[resource][left].max()))
            option = {"cpus": "--cpus", "mem": mem_option, "gpus": "--gpus", "disk": "--disk"}.get(
                resource, "--resource"
            )
            where, also = (" on each node", " or --per-node") if tasks > 1 else ("", "")
            return f"This job asks for {asked}{where}, but {among} has {most}. Lower {option}{also}."
        if not (counts[left] >= tasks).all():
            left &= counts >= tasks
            among = f"the largest node with {asked}"
    raise AssertionError("some resource must have refused it")
