"""From the options of sbatch or srun to a job of dibs."""

import os
import re
from collections.abc import Callable
from typing import TypeVar

from dibs import context
from dibs.client import Client, Job
from dibs.slurm import filenames, variables
from dibs.slurm.job_options import MEMORY
from dibs.slurm.layout import Layout, choose
from dibs.slurm.parsing import Parser, Refusal, Values
from dibs.slurm.values import is_number, words
from dibs_shared.errors import BadInput, NeverFits, NotFound
from dibs_shared.patterns import Patterns, escape, split_task_number
from dibs_shared.spec import MAX_NAME_LENGTH, JobSpec, Notice
from dibs_shared.text import to_wire

KILL_WAIT_SECONDS = 30
# srun takes this name once it can pass signals on to its tasks.
STEP_PROCESS = "srun-step"
_CONDITIONS = {"afterok": "after", "afterany": "after_any", "afternotok": "after_unsuccessful"}
_RECORDED = ("account", "comment", "wckey")
_OPTIONS_IN_SLURM = {
    "cpus": "cpus-per-task",
    "cores": "cpus-per-task",
    "on": "nodelist, --exclude and --constraint",
    "queue": "partition",
    "tasks": "nodes",
    "min-tasks": "ntasks",
    "cwd": "chdir",
    "after": "dependency",
    "priority": "nice",
    "resource": "gres",
    "gpu-type": "gres",
    "disk": "tmp",
    "name": "job-name",
}
Result = TypeVar("Result")


def _in_slurms_words(message: str) -> str:
    return re.sub(r"(?<=--)[a-z-]+", lambda name: _OPTIONS_IN_SLURM.get(name[0], name[0]), message)


class Request:
    def __init__(self, parser: Parser, given: Values, default_name: str) -> None:
        self.client, self._given = Client(), given
        self.name = (given.get("job-name") or default_name)[:MAX_NAME_LENGTH]
        self._queue, *others = given.get("partition") or ["default"]
        parser.note_ignored(given)
        if others:
            parser.note(f"--partition: a job is in one partition, so this one goes to {self._queue}.")
        wants_all = "exclusive" in given or 0 in map(given.get, (*MEMORY, "time"))
        if wants_all or "singleton" in given.get("dependency", ""):
            self.client.dry_run_specs([])  # These ask the cluster first, and only this starts one that is down.
        self._environment = variables.exported(
            to_wire(given.get("export", "ALL")), variables.without_enclosing_job(context.environment())
        )

    def submit(self, make: Callable[[Layout], JobSpec]) -> Job:
        return self._send(make, lambda spec: self.client.submit_specs([spec], self._environment)[0])

    def forecast(self, make: Callable[[Layout], JobSpec]) -> str:
        return self._send(make, lambda spec: self.client.dry_run_specs([spec])[0].text)

    def _send(self, make: Callable[[Layout], JobSpec], send: Callable[[JobSpec], Result]) -> Result:
        layout = choose(self._given, self.client, may_spread=False)
        try:
            try:
                return send(make(layout))
            except NeverFits:
                if (wider := choose(self._given, self.client, may_spread=True)).nodes == layout.nodes:
                    raise
                return send(make(wider))
        except Refusal:
            raise
        except BadInput as error:
            what = "Requested node configuration is not available. " * isinstance(error, NeverFits)
            if isinstance(error, NotFound):
                what = "Job dependency problem. " if "--after" in str(error) else "Invalid partition name specified. "
            raise Refusal(f"Batch job submission failed: {what}{_in_slurms_words(str(error))}") from None

    def spec(self, command: list[str], layout: Layout) -> JobSpec:
        given, here = self._given, context.working_folder()
        is_array, is_gang = "array" in given, layout.nodes > 1
        if is_array and is_gang:
            raise Refusal("--array of jobs of several nodes is not supported by dibs. Submit them in a loop.")
        has_cores = given.get("threads-per-core") == 1 or given.get("hint", "multithread") != "multithread"
        resources = {name: count for name, (_, count) in given.get("gres", {}).items() if name != "gpu" and count}
        shared = {name: count / layout.nodes for name, (_, count) in given.get("licenses", {}).items()}
        options = {
            "command": [word.replace("{}", "{{}}") for word in command] if is_array else command,
            "cores" if has_cores and "exclusive" not in given else "cpus": layout.cpus,
            "mem": f"{layout.mebibytes}M" if layout.mebibytes else None,
            "gpus": layout.gpus,
            "gpu_type": layout.gpu_type if layout.gpus else None,
            "disk": f"{given['tmp']}M" if given.get("tmp") else None,
            "resource": resources | shared,
            "on": layout.on,
            "array": given.get("array"),
            "tasks": layout.nodes if is_gang else None,
            "per_node": 1 if is_gang else None,
            "queue": self._queue,
            "priority": -given.get("nice", 0),
            "hold": "hold" in given,
            "time": self._time_limit(),
            "grace": f"{KILL_WAIT_SECONDS}s",
            "name": self.name,
            "cwd": os.path.normpath(os.path.join(here, given["chdir"])) if given.get("chdir") else None,
            "env": variables.fixed(given, layout, self.name, self._queue, here),
        }
        spec = self.client.specs([options])[0]
        spec.led, spec.once = is_gang, "no-requeue" in given
        spec.patterns = Patterns(variables.on_node(is_array))
        if is_gang:  # Each task of a step would take these, which count nodes, for its own.
            spec.patterns.env |= {name: escape(self._environment.get(name, "")) for name in context.SET_FOR_GANGS}
        if "signal" in given:
            name, seconds, is_for_script = given["signal"]
            spec.notice = Notice(name, seconds, "command" if is_for_script else STEP_PROCESS)
        spec.notes = {name: to_wire(given[name]) for name in _RECORDED if given.get(name)}
        spec.notes |= {"tasks": str(layout.tasks), "cpus-per-task": str(layout.cpus_per_task)}
        self._add_dependencies(spec)
        return spec

    def _time_limit(self) -> str | None:
        if (minutes := self._given.get("time")) != 0:
            return f"{minutes}m" if minutes else None
        from dibs.slurm.partitions import longest_time

        return longest_time(self.client, self._queue)

    def add_files(self, patterns: Patterns, default_output: str) -> None:
        given = self._given
        letters = filenames.common_letters(self.name, variables.user_name(), "array" in given)
        letters |= {"J": "{number}", "s": "batch", "n": "0", "t": "0"}

        def pattern(name: str) -> str:
            return to_wire(filenames.translate(os.devnull if name.lower() == "none" else name, letters))

        patterns.stdout = pattern(given.get("output") or default_output)
        patterns.stdin, patterns.stderr = pattern(given.get("input", "")), pattern(given.get("error", ""))
        patterns.append = given.get("open-mode", "").startswith("a")

    def _add_dependencies(self, spec: JobSpec) -> None:
        text = self._given.get("dependency", "")
        if "?" in text:
            raise Refusal("--dependency: '?' is not supported by dibs. Join conditions with commas: all must hold.")
        for item in words(text):
            kind, *ids = ("afterany", item) if is_number(item) else item.split(":")
            if kind == "singleton" and not ids:
                from dibs_shared.rows import RowQuery

                alike = RowQuery(users=[self.client.me().user], names=[to_wire(self.name)])
                spec.after_any += sorted({row.id for row in self.client.rows(alike)})
            elif kind in ("after", "aftercorr", "afterburstbuffer", "expand"):
                raise Refusal(f"--dependency: {kind} is not supported by dibs. Use afterok, afterany or afternotok.")
            elif kind not in _CONDITIONS or not ids or not all(is_number(id.replace("_", "")) for id in ids):
                raise Refusal(f"--dependency: {item!r} cannot be read. Write it like afterok:12:13.")
            elif any("_" in id or split_task_number(id)[1] is not None for id in ids):
                raise Refusal("--dependency on one task of an array is not supported by dibs. Name the whole array.")
            else:
                getattr(spec, _CONDITIONS[kind]).extend(map(int, ids))
