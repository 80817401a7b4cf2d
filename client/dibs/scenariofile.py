"""Reads a scenario for `dibs simulate`."""

from typing import Any

from dibs import yamlfile
from dibs_shared.errors import BadInput
from dibs_shared.options import Options, read_several
from dibs_shared.scenario import NODE_OPTIONS, RUN_OPTIONS, Scenario, SimulatedJobs, SimulatedNodes
from dibs_shared.settings import QUEUE_OPTIONS, QueueSpec
from dibs_shared.spec import OPTIONS, make_spec

MAX_SCENARIO_BYTES = 256 << 20
_DEPENDENCIES = ("after", "after_any", "after_fail")


def read_scenario(path: str, needs_nodes: bool = True) -> Scenario:
    documents = yamlfile.read(path, MAX_SCENARIO_BYTES)
    if len(documents) != 1 or not isinstance(documents[0], yamlfile.Table):
        raise BadInput(
            f"{path} is not a scenario. It needs the lists `nodes:` and `jobs:`. For a trace, give --format."
        )
    sections = documents[0].convert(_read_section)
    if needs_nodes and "nodes" not in sections:
        raise BadInput(f"{path} has no nodes. Add, for instance: nodes: [{{name: a, cpus: 8}}]")
    readers = {"nodes": _read_nodes, "queues": _read_queue, "jobs": _read_jobs}
    return Scenario(*([read(table) for table in sections.get(name, ())] for name, read in readers.items()))  # type: ignore[arg-type]


def _read_section(name: str, value: Any) -> Any:
    if name not in ("nodes", "queues", "jobs"):
        raise BadInput(f"{name!r} is not a part of a scenario. The parts are nodes, queues and jobs.")
    if not isinstance(value, list) or not all(isinstance(entry, yamlfile.Table) for entry in value):
        raise BadInput(f"{name} must be a list, with entries such as `- {{name: a}}`.")
    return value


def _read_nodes(table: yamlfile.Table) -> SimulatedNodes:
    return SimulatedNodes(**table.convert(NODE_OPTIONS.read))


def _read_queue(table: yamlfile.Table) -> QueueSpec:
    fields = table.convert(lambda name, value: (NODE_OPTIONS if name == "name" else QUEUE_OPTIONS).read(name, value))
    if "name" not in fields:
        raise BadInput(f"{table.source}: this queue has no name. Give it one.")
    return QueueSpec(**fields)


def _read_jobs(table: yamlfile.Table) -> SimulatedJobs:
    fields = table.convert(_read_job_entry)
    run = {name: fields.pop(name) for name in RUN_OPTIONS if name in fields}
    after = {name: fields.pop(name) for name in _DEPENDENCIES if name in fields}
    try:
        spec = make_spec({"command": ["job"]} | fields)
    except BadInput as error:
        raise BadInput(f"{table.source}: {error}") from None
    if spec.each:
        spec.array, spec.each = f"1-{len(spec.each)}", None
    return SimulatedJobs(spec, table.source, after, **run)


_JOB_OPTIONS = Options(SimulatedJobs, "job")
_JOB_OPTIONS.update(OPTIONS)


def _read_job_entry(name: str, value: Any) -> Any:
    if name in _DEPENDENCIES:
        return read_several(value)
    return _JOB_OPTIONS.read(name, [value] if name == "command" and isinstance(value, str) else value)
