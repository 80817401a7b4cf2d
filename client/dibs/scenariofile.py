"""Reads a scenario for `dibs simulate`."""

import os
import time
from typing import Any

from dibs import yamlfile
from dibs.intensityfile import read_source
from dibs_shared.carbon import LOCAL, Power
from dibs_shared.errors import BadInput
from dibs_shared.moments import format_moment, parse_moment
from dibs_shared.options import Options, read_several, read_text
from dibs_shared.scenario import NODE_OPTIONS, RUN_OPTIONS, Scenario, SimulatedCluster, SimulatedJobs, SimulatedNodes
from dibs_shared.settings import QUEUE_OPTIONS, QueueSpec
from dibs_shared.spec import DEPENDENCIES, OPTIONS, make_spec

MAX_SCENARIO_BYTES = 256 << 20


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
    scenario = Scenario(*([read(table) for table in sections.get(name, ())] for name, read in readers.items()))  # type: ignore[arg-type]
    scenario.clusters = [_read_cluster(table) for table in sections.get("clusters", ())]
    if len({one.name for one in scenario.clusters}) < len(scenario.clusters):
        raise BadInput(f"{path}: two clusters have the same name. Rename one.")
    firsts = [one.intensity.times[0] for one in scenario.clusters if one.intensity]
    scenario.start = sections.get("start", max(firsts, default=time.time()))
    for one in scenario.clusters:
        if one.intensity and one.intensity.known_until(scenario.start) <= scenario.start:
            when = format_moment(scenario.start, 0)
            raise BadInput(f"{path}: the intensity of {one.name} is not known at {when}. Give another `start:`.")
        one.intensity, one.forecast = (
            series and series.since(scenario.start) for series in (one.intensity, one.forecast)
        )
    return scenario


def _read_section(name: str, value: Any) -> Any:
    if name == "start":
        return parse_moment(read_text(value)).timestamp()
    if name not in ("nodes", "queues", "jobs", "clusters"):
        raise BadInput(f"{name!r} is not a part of a scenario. The parts are nodes, queues, jobs, clusters and start.")
    if not isinstance(value, list) or not all(isinstance(entry, yamlfile.Table) for entry in value):
        raise BadInput(f"{name} must be a list, with entries such as `- {{name: a}}`.")
    return value


_CLUSTER_OPTIONS = Options(Power, "cluster")
_CLUSTER_OPTIONS.update(dict.fromkeys(("intensity", "forecast", "time_zone", "column"), NODE_OPTIONS["gpu_type"]))
_CLUSTER_OPTIONS["name"] = NODE_OPTIONS["name"]


def _read_cluster(table: yamlfile.Table) -> SimulatedCluster:
    fields = table.convert(_CLUSTER_OPTIONS.read)
    how, name = (fields.pop("time_zone", None), fields.pop("column", None)), fields.pop("name", LOCAL)
    files = {
        key: os.path.join(os.path.dirname(table.path), fields.pop(key))
        for key in fields.keys() & {"intensity", "forecast"}
    }
    return SimulatedCluster(name, Power(**fields), **{key: read_source(file, *how) for key, file in files.items()})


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
    after = {name: fields.pop(name) for name in DEPENDENCIES if name in fields}
    try:
        spec = make_spec({"command": ["job"]} | fields)
    except BadInput as error:
        raise BadInput(f"{table.source}: {error}") from None
    spec.take_lines()
    return SimulatedJobs(spec, table.source, after, **run)


_JOB_OPTIONS = Options(SimulatedJobs, "job")
_JOB_OPTIONS.update(OPTIONS)


def _read_job_entry(name: str, value: Any) -> Any:
    if name in DEPENDENCIES:
        return read_several(value)
    return _JOB_OPTIONS.read(name, [value] if name == "command" and isinstance(value, str) else value)
