"""A job's environment: what --export lets through, and the SLURM_ variables."""

import os
import pwd
import re
from collections.abc import Mapping
from itertools import groupby

from dibs.slurm.layout import Layout
from dibs.slurm.parsing import Values
from dibs.slurm.values import CLUSTER
from dibs_shared.indices import parse_array

# In place of the login that Slurm would run, and so that commands in the job find the cluster.
_ALWAYS = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "XDG_STATE_HOME", "XDG_CONFIG_HOME")
_ECHOED = {
    "cpus-per-task": "CPUS_PER_TASK",
    "cpus-per-gpu": "CPUS_PER_GPU",
    "ntasks-per-node": "NTASKS_PER_NODE",
    "ntasks-per-gpu": "NTASKS_PER_GPU",
    "mem-per-cpu": "MEM_PER_CPU",
    "mem-per-gpu": "MEM_PER_GPU",
    "account": "JOB_ACCOUNT",
    "dependency": "JOB_DEPENDENCY",
    "distribution": "DISTRIBUTION",
    "export": "EXPORT_ENV",
}
_GPU_OPTIONS = {"gpus": "GPUS", "gpus-per-node": "GPUS_PER_NODE", "gpus-per-task": "GPUS_PER_TASK"}


def user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def exported(export: str, environment: Mapping[str, str]) -> dict[str, str]:
    items = [item.partition("=") for item in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", export)]
    keeps_all = any(name.upper() == "ALL" and not equals for name, equals, _ in items)
    variables = {
        name: value
        for name, value in environment.items()
        if keeps_all or name in _ALWAYS or name.startswith(("SLURM_", "SLURMD_", "DIBS_"))
    }
    for name, equals, value in items:
        if equals:
            variables[name] = value
        elif name in environment:
            variables[name] = environment[name]
    return variables


def without_enclosing_job(environment: Mapping[str, str]) -> dict[str, str]:
    """A job that is submitted from another must not take that one's size, or its step, for its own."""
    if "SLURM_JOB_ID" not in environment:
        return dict(environment)
    return {name: value for name, value in environment.items() if not name.startswith(("SLURM_", "SLURMD_"))}


def repeated(counts: list[int]) -> str:
    """As in `2(x3),1`."""
    runs = ((count, len(list(group))) for count, group in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def fixed(given: Values, layout: Layout, name: str, queue: str, folder: str) -> dict[str, str]:
    """Those that are known at submission."""
    own: dict[str, object] = {
        "CLUSTER_NAME": CLUSTER,
        "JOB_NAME": name,
        "JOB_PARTITION": queue,
        "JOB_USER": user_name(),
        "JOB_UID": os.geteuid(),
        "JOB_GID": os.getegid(),
        "SUBMIT_DIR": folder,
        "SUBMIT_HOST": os.uname().nodename,
        "JOB_NUM_NODES": layout.nodes,
        "NNODES": layout.nodes,
        "CPUS_ON_NODE": layout.cpus,
        "JOB_CPUS_PER_NODE": repeated([layout.cpus] * layout.nodes),
        "TASKS_PER_NODE": repeated([layout.cpus // layout.cpus_per_task] * layout.nodes),
        **dict.fromkeys(("NODEID", "PROCID", "LOCALID", "GTIDS"), 0),
        **{variable: given[option] for option, variable in _ECHOED.items() if option in given},
    }
    if given.keys() & {"ntasks", "ntasks-per-node", "ntasks-per-gpu"} or layout.tasks > layout.nodes:
        own |= {"NTASKS": layout.tasks, "NPROCS": layout.tasks, "TASKS_PER_NODE": repeated(layout.tasks_by_node)}
    if "mem" in given:
        own["MEM_PER_NODE"] = layout.mebibytes
    if "open-mode" in given:
        own["OPEN_MODE"] = given["open-mode"][0]
    if "overcommit" in given:
        own["OVERCOMMIT"] = 1
    if layout.gpus:
        own["GPUS_ON_NODE"] = layout.gpus
    for option in _GPU_OPTIONS.keys() & given.keys():
        own[_GPU_OPTIONS[option]] = ":".join(str(part) for part in given[option] if part is not None)
    if "array" in given:
        indices = parse_array(given["array"])
        first, last = indices.ranges[0], indices.ranges[-1]
        own |= {"ARRAY_TASK_COUNT": indices.size, "ARRAY_TASK_MIN": first[0], "ARRAY_TASK_MAX": last[-1]}
        own["ARRAY_TASK_STEP"] = first.step if len(indices.ranges) == 1 else 1
    return {f"SLURM_{variable}": str(value) for variable, value in own.items()}


def on_node(is_array: bool) -> dict[str, str]:
    """The patterns of those that only the node knows."""
    patterns = {"SLURM_JOB_ID": "{number}", "SLURM_JOBID": "{number}", "SLURM_RESTART_COUNT": "{restarts}"}
    patterns |= {"SLURM_JOB_NODELIST": "{hosts}", "SLURM_NODELIST": "{hosts}", "SLURMD_NODENAME": "{node}"}
    return patterns | ({"SLURM_ARRAY_JOB_ID": "{job}", "SLURM_ARRAY_TASK_ID": "{index}"} if is_array else {})
