"""How many nodes a job gets, and what on each. dibs gives every node of a job the same."""

from collections import Counter

from msgspec import Struct

from dibs.client import Client
from dibs.slurm.job_options import MEMORY
from dibs.slurm.parsing import Refusal, Values
from dibs_shared.api import NodeInfo
from dibs_shared.spec import MIN_MEM, meets_selectors

_NO_GPUS = None, 0


class Layout(Struct):
    nodes: int
    tasks: int
    cpus_per_task: int
    cpus: int  # From here on, for each node.
    mebibytes: int
    gpus: int
    gpu_type: str | None
    on: list[str]

    @property
    def tasks_by_node(self) -> list[int]:
        return share(self.tasks, self.nodes)


def share(tasks: int, nodes: int) -> list[int]:
    return [tasks // nodes + (node < tasks % nodes) for node in range(nodes)]


def ceiling(amount: int, each: int) -> int:
    return -(-amount // each)


def gpus_on_node(given: Values, tasks_on_node: int, nodes: int) -> tuple[str | None, int]:
    """Their type and count: enough for every option that asks for some."""
    per_task, per_node, total = given.get("gpus-per-task", _NO_GPUS), _gpus_per_node(given), given.get("gpus", _NO_GPUS)
    count = max(per_task[1] * tasks_on_node, per_node[1], ceiling(total[1], nodes))
    if not count and "ntasks-per-gpu" in given:
        count = ceiling(tasks_on_node, given["ntasks-per-gpu"])
    return per_task[0] or per_node[0] or total[0], count


def _gpus_per_node(given: Values) -> tuple[str | None, int]:
    return given.get("gpus-per-node") or given.get("gres", {}).get("gpu") or _NO_GPUS


def named_nodes(given: Values) -> list[str]:
    return list(dict.fromkeys(given.get("nodelist", []) + given.get("nodefile", [])))


def choose(given: Values, client: Client, may_spread: bool) -> Layout:
    """The nodes are looked at only for whole ones, or with `may_spread`, once it is known that one is too small."""
    if sum(name in given for name in MEMORY) > 1:
        raise Refusal("--mem, --mem-per-cpu and --mem-per-gpu cannot go together. Use one of them.")
    least, most = given.get("nodes", (0, 0))
    named, tasks, per_node = named_nodes(given), given.get("ntasks"), given.get("ntasks-per-node")
    if named and least > len(named):
        raise Refusal(f"--nodelist names fewer nodes than --nodes={least}, which dibs does not support. Name all.")
    nodes = least or len(named) or 1
    if cards := _gpus_per_node(given)[1]:
        for_gpus = ceiling(given.get("gpus", _NO_GPUS)[1], cards)
        nodes = max(nodes, min(for_gpus, most or for_gpus))
    if tasks:
        nodes = min(max(nodes, ceiling(tasks, per_node or tasks)), tasks)
        if most and nodes > most:
            raise Refusal(f"--ntasks={tasks} does not fit on --nodes={most} with --ntasks-per-node={per_node}.")
    layout = _on(nodes, given)
    wants_whole = "exclusive" in given or 0 in (given.get("mem"), given.get("mem-per-cpu"))
    if not (may_spread or wants_whole):
        return layout
    known = [node for node in client.nodes() if _is_allowed(node, layout)]
    most = min(most or len(known), tasks or given.get("gpus", _NO_GPUS)[1] or nodes)
    for wider in (_on(count, given) for count in range(nodes, max(nodes, most) + 1)):
        if len(fitting := [node for node in known if _fits(node, wider)]) >= wider.nodes:
            return _take_whole(wider, fitting, given) if wants_whole else wider
    if wants_whole:
        raise Refusal(f"Too few nodes can take this job whole: it needs {nodes}. `sinfo -N -l` shows their sizes.")
    return layout


def _on(nodes: int, given: Values) -> Layout:
    tasks = given.get("ntasks") or nodes * given.get("ntasks-per-node", 1)
    model, gpus = gpus_on_node(given, ceiling(tasks, nodes), nodes)
    if "ntasks" not in given and "ntasks-per-gpu" in given:
        tasks = nodes * gpus * given["ntasks-per-gpu"]
    elif "gpus" in given and "gpus-per-task" in given and not given.keys() & {"ntasks", "ntasks-per-node"}:
        tasks = max(nodes, given["gpus"][1] // max(1, given["gpus-per-task"][1]))
        model, gpus = gpus_on_node(given, ceiling(tasks, nodes), nodes)
    for name in ("cpus-per-gpu", "mem-per-gpu"):
        if name in given and not gpus:
            raise Refusal(f"--{name} needs GPUs. Give --gpus too.")
    each, on_node = given.get("cpus-per-task", 1), 1 if "overcommit" in given else ceiling(tasks, nodes)
    cpus = max(each * on_node, gpus * given.get("cpus-per-gpu", 0), given.get("mincpus", 0))
    mebibytes = given.get("mem") or cpus * given.get("mem-per-cpu", 0) or gpus * given.get("mem-per-gpu", 0)
    on = list(given.get("constraint", []))
    for operator, names in (("=", named_nodes(given)), ("!=", given.get("exclude"))):
        on += [f"node{operator}{','.join(names)}"] if names else []
    return Layout(nodes, tasks, each, cpus, mebibytes and max(mebibytes, MIN_MEM >> 20), gpus, model, on)


def _is_allowed(node: NodeInfo, layout: Layout) -> bool:
    return not node.taints and meets_selectors(layout.on, node.name, node.labels)


def _fits(node: NodeInfo, layout: Layout) -> bool:
    cards = [card for card in node.cards if (layout.gpu_type or "").lower() in card.model.lower()]
    return node.cpus >= layout.cpus and node.mem >> 20 >= layout.mebibytes and len(cards) >= layout.gpus


def _take_whole(layout: Layout, fitting: list[NodeInfo], given: Values) -> Layout:
    """A request has one size, so it keeps to nodes of one: that with the most idle, then up, then the smallest."""
    sizes = Counter(node.cpus for node in fitting)

    def appeal(cpus: int) -> tuple[bool, int, int, int]:
        up = [node for node in fitting if node.cpus == cpus and node.state == "up"]
        return sizes[cpus] >= layout.nodes, sum(not node.tasks for node in up), len(up), -cpus

    size = max(sizes, key=appeal)
    chosen = [node for node in fitting if node.cpus == size]
    if len(chosen) < layout.nodes:
        raise Refusal(f"Whole nodes must be of one size, and no {layout.nodes} are. Ask for CPUs and memory instead.")
    if len(chosen) < len(fitting):
        layout.on.append(f"node={','.join(node.name for node in chosen)}")
    memory = min(node.mem for node in chosen) >> 20
    if "exclusive" in given:
        layout.cpus = size
        layout.mebibytes = max(layout.mebibytes, min(memory, size * given.get("mem-per-cpu", 0)))
    if 0 in (given.get("mem"), given.get("mem-per-cpu")):
        layout.mebibytes = memory
    return layout
