"""What each task of a step gets: its variables, its files and its GPUs."""

import os

from dibs.slurm import filenames, hostlist, variables
from dibs.slurm.allocation import Allocation, Part
from dibs.slurm.parsing import Values
from dibs.slurm.step import Plan, Task
from dibs.slurm.values import is_number
from dibs_shared.patterns import complete


class Planner:
    def __init__(self, given: Values, command: list[str], allocation: Allocation, parts: list[Part]) -> None:
        self._given, self._command, self._hosts, self._parts = given, command, allocation.hosts, parts
        self._step, self._job = allocation.next_step(), allocation.job
        self._size, self._cwd = sum(len(part.ranks) for part in parts), os.path.abspath(given.get("chdir") or ".")

    def plans(self) -> tuple[list[str], list[Plan]]:
        """The files to empty before any node starts, and a plan for each node."""
        given, environment, plans = self._given, self._environment(), list[Plan]()
        by_node = [[self._task(place, rank) for rank in part.ranks] for place, part in enumerate(self._parts)]
        appends = given.get("open-mode", "").startswith("a")
        files = [
            {path for task in tasks for path in (task.stdout, task.stderr) if path and not appends} for tasks in by_node
        ]
        has_one_reader = self._size == 1 or "pty" in given
        for tasks, own in zip(by_node, files, strict=True):
            width = len(str(self._size - 1)) * ("label" in given)
            kills = given.get("kill-on-bad-exit") == "1"
            plans.append(
                Plan(self._command, self._cwd, environment, tasks, sorted(own - files[0]), width, has_one_reader, kills)
            )
        return sorted(files[0]), plans

    def _environment(self) -> dict[str, str]:
        given, counts = self._given, variables.repeated([len(part.ranks) for part in self._parts])
        own = {
            **dict.fromkeys(("STEP_ID", "STEPID"), self._step),
            **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), self._size),
            **dict.fromkeys(("NNODES", "STEP_NUM_NODES"), len(self._parts)),
            **dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), counts),
            "STEP_NODELIST": hostlist.compress([self._hosts[part.node] for part in self._parts]),
        }
        environment = variables.exported(given.get("export", "ALL"), os.environ)
        environment |= {f"SLURM_{name}": str(value) for name, value in own.items()}
        if "cpus-per-task" in given:
            environment["SLURM_CPUS_PER_TASK"] = str(given["cpus-per-task"])
        # What dibs set is for the whole node, and several tasks must share that.
        is_ours = environment.get("OMP_NUM_THREADS") == environment.get("DIBS_THREADS", "")
        if is_ours and (self._size > 1 or "cpus-per-task" in given):
            environment |= dict.fromkeys(("OMP_NUM_THREADS", "DIBS_THREADS"), str(given.get("cpus-per-task", 1)))
        return environment | {"PWD": self._cwd}

    def _task(self, place: int, rank: int) -> Task:
        given, part = self._given, self._parts[place]
        local, host, cards = part.ranks.index(rank), self._hosts[part.node], part.cards
        own = {"SLURM_PROCID": rank, "SLURM_LOCALID": local, "SLURM_NODEID": place, "SLURMD_NODENAME": host}
        own["SLURM_GTIDS"] = ",".join(map(str, part.ranks))
        if cards and "gpus-per-task" in given:
            cards = cards[local * given["gpus-per-task"][1] :][: given["gpus-per-task"][1]]
        elif cards and "ntasks-per-gpu" in given:
            cards = [cards[local // given["ntasks-per-gpu"] % len(cards)]]
        stdin, stdout, stderr = (self._file(option, place, host, rank) for option in ("input", "output", "error"))
        if "error" not in given:
            stderr = stdout
        return Task(rank, {name: str(value) for name, value in own.items()}, cards, stdin, stdout, stderr)

    def _file(self, option: str, place: int, host: str, rank: int) -> str | None:
        name, own = self._given.get(option) or "all", os.environ
        name = "0" if "pty" in self._given else name  # The terminal is the first task's.
        if name in ("all", str(rank)):
            return None
        if name == "none" or (is_number(name) and int(name) < self._size):
            return os.devnull
        letters = filenames.common_letters(
            own.get("SLURM_JOB_NAME", ""), variables.user_name(), "SLURM_ARRAY_TASK_ID" in own
        )
        letters |= {"J": f"{own['SLURM_JOB_ID']}.{self._step}", "s": str(self._step), "n": str(place), "t": str(rank)}
        known = {"job": self._job, "number": own["SLURM_JOB_ID"], "index": own["DIBS_INDEX"], "node": host}
        return os.path.join(self._cwd, complete(filenames.translate(name, letters), known))
