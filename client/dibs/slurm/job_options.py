"""The options of sbatch and srun: those that dibs honours, those that are harmless, and those that it refuses."""

from dibs.slurm import values
from dibs.slurm.parsing import Option, Values
from dibs.slurm.values import count, mebibytes, one_of

_ONE_PER_NODE = "Use --ntasks-per-node."
_BY_LABELS = "Label the nodes, and use --constraint."
_NO_SUCH = "It has nothing of the kind; drop the option."
_AS_SUBMITTER = "A job runs as the user who submits it."
_NO_MAIL = "dibs sends no mail."


def _hosts(text: str) -> list[str]:
    from dibs.slurm.hostlist import expand

    if "/" in text:
        with open(text) as file:
            text = file.read()
    return expand(text)


JOB: dict[str, Option | str] = {
    "account": Option("A", str, "ACCOUNT"),
    "begin": Option(
        "b", one_of("now", refused="Submit it with --hold and release it then, or see `dibs submit --deadline`.")
    ),
    "chdir": Option("D", str),
    "clusters": Option("M", values.clusters, "CLUSTERS"),
    "comment": Option("", str),
    "constraint": Option("C", values.features, "CONSTRAINT"),
    "cpus-per-gpu": Option("", count, "CPUS_PER_GPU"),
    "cpus-per-task": Option("c", count),
    "dependency": Option("d", str),
    "distribution": Option(
        "m",
        one_of(
            "block",
            "cyclic",
            "block:block",
            "block:cyclic",
            "cyclic:cyclic",
            "cyclic:block",
            refused="Use block or cyclic.",
        ),
        "DISTRIBUTION",
    ),
    "error": Option("e", str, "ERROR"),
    "exclude": Option("x", _hosts),
    "exclusive": Option(
        "", one_of("exclusive", refused="Plain --exclusive takes whole nodes."), "EXCLUSIVE", alone="exclusive"
    ),
    "export": Option("", str, "EXPORT"),
    "gpus": Option("G", values.gpus, "GPUS"),
    "gpus-per-node": Option("", values.gpus, "GPUS_PER_NODE"),
    "gpus-per-task": Option("", values.gpus, "GPUS_PER_TASK"),
    "gres": Option("", values.resources, "GRES"),
    "hint": Option("", one_of("nomultithread", "multithread", "compute_bound", "memory_bound"), "HINT"),
    "hold": Option("H"),
    "input": Option("i", str, "INPUT"),
    "job-name": Option("J", str, "JOB_NAME"),
    "licenses": Option("L", values.resources),
    "mem": Option("", mebibytes, "MEM_PER_NODE"),
    "mem-per-cpu": Option("", mebibytes, "MEM_PER_CPU"),
    "mem-per-gpu": Option("", mebibytes, "MEM_PER_GPU"),
    "mincpus": Option("", count),
    "nice": Option("", values.integer, alone="100"),
    "nodefile": Option("F", lambda path: _hosts(path if "/" in path else f"./{path}")),
    "nodelist": Option("w", _hosts),
    "nodes": Option("N", values.node_range),
    "ntasks": Option("n", count),
    "ntasks-per-gpu": Option("", count),
    "ntasks-per-node": Option("", count),
    "open-mode": Option("", one_of("append", "truncate", "a", "t"), "OPEN_MODE"),
    "output": Option("o", str, "OUTPUT"),
    "overcommit": Option("O", None, "OVERCOMMIT"),
    "partition": Option("p", values.words, "PARTITION"),
    "quiet": Option("Q"),
    "signal": Option("", values.warning, "SIGNAL"),
    "test-only": Option(),
    "threads-per-core": Option("", count, "THREADS_PER_CORE"),
    "time": Option("t", values.minutes, "TIMELIMIT"),
    "tmp": Option("", mebibytes),
    "wckey": Option("", str, "WCKEY"),
    "cluster": "clusters",
    "tasks-per-node": "ntasks-per-node",
    "mail-type": Option("", str, ignored=_NO_MAIL),
    "mail-user": Option("", str, ignored=""),
    "qos": Option("q", str, "QOS", ignored="limits and priority come from the partition."),
    "prefer": Option("", str, ignored="only --constraint chooses nodes."),
    "time-min": Option("", values.minutes, ignored="the job gets all of its --time."),
    "mem-bind": Option("", str, "MEM_BIND", ignored="memory is kept beside the job's CPUs where it fits."),
    "gpu-bind": Option("", str, "GPU_BIND", ignored="only --gpus-per-task gives each task cards of its own."),
    "ntasks-per-core": Option("", count, ignored="each task gets CPUs of its own; see --hint=nomultithread."),
    "no-kill": Option("k", str, "NO_KILL", alone="", ignored="a job ends when one of its nodes fails."),
    "profile": Option("", str, "PROFILE", ignored="`dibs show` has a job's use."),
    "propagate": Option("", str, alone="", ignored="a job has the limits of its node's agent."),
    "switches": Option("", str, ignored="`dibs submit --within` keeps a job's nodes together."),
    "acctg-freq": Option("", str, ignored=""),
    "delay-boot": Option("", str, ignored=""),
    "gres-flags": Option("", str, ignored=""),
    "oversubscribe": Option("s", ignored=""),
    "use-min-nodes": Option(ignored=""),
    "bb": Option(variable="BURST_BUFFER", refused="Use --tmp, or a dibs volume."),
    "bbf": Option(refused="Use --tmp, or a dibs volume."),
    "cluster-constraint": Option(refused="DIBS_URL chooses the cluster."),
    "container": Option("", None, "CONTAINER", refused="Start the container in the script."),
    "contiguous": Option(refused=_BY_LABELS),
    "core-spec": Option("S", variable="CORE_SPEC", refused="`dibs agent --keep-cpus` keeps CPUs for the system."),
    "thread-spec": Option(variable="THREAD_SPEC", refused="`dibs agent --keep-cpus` keeps CPUs for the system."),
    "cores-per-socket": Option(refused=_BY_LABELS),
    "sockets-per-node": Option(refused=_BY_LABELS),
    "extra-node-info": Option("B", refused=_BY_LABELS),
    "cpu-freq": Option(refused=_NO_SUCH),
    "gpu-freq": Option(variable="GPU_FREQ", refused=_NO_SUCH),
    "deadline": Option(refused="`dibs submit --deadline` plans a job to end in time."),
    "gid": Option(refused=_AS_SUBMITTER),
    "uid": Option(refused=_AS_SUBMITTER),
    "gpus-per-socket": Option(refused="Use --gpus-per-node."),
    "ntasks-per-socket": Option(refused=_ONE_PER_NODE),
    "mcs-label": Option(refused=_NO_SUCH),
    "network": Option(variable="NETWORK", refused=_NO_SUCH),
    "power": Option(variable="POWER", refused=_NO_SUCH),
    "priority": Option(refused="Use --nice."),
    "reboot": Option(refused=_NO_SUCH),
    "reservation": Option("", None, "RESERVATION", refused="Ask for a partition with a guarantee."),
    "spread-job": Option(variable="SPREAD_JOB", refused="Use --nodes."),
}

SBATCH: dict[str, Option | str] = JOB | {
    "array": Option("a", values.array, "ARRAY_INX"),
    "no-requeue": Option("", None, "NO_REQUEUE"),
    "requeue": Option("", None, "REQUEUE"),
    "parsable": Option(),
    "wait": Option("W", None, "WAIT"),
    "wrap": Option("", str),
    "kill-on-invalid-dep": Option("", one_of("yes", refused="A job whose dependency cannot be met always ends.")),
    "get-user-env": Option("", str, alone="", ignored="the job has the environment that --export gives it."),
    "ignore-pbs": Option(ignored=""),
    "wait-all-nodes": Option("", str, ignored=""),
    "batch": Option(variable="BATCH", refused="The script runs on the job's first node."),
    "export-file": Option(refused="Use --export."),
}

SRUN: dict[str, Option | str] = JOB | {
    "exact": Option(),
    "kill-on-bad-exit": Option("K", one_of("0", "1"), "KILL_BAD_EXIT", alone="1"),
    "label": Option("l", None, "LABELIO"),
    "mpi": Option("", one_of("none", refused="It has no PMI server. Start MPI programs with mpirun."), "MPI_TYPE"),
    "overlap": Option("", None, "OVERLAP"),
    "pty": Option(),
    "relative": Option("r", values.integer),
    "whole": Option(),
    "cpu_bind": "cpu-bind",
    "cpu-bind": Option("", str, ignored="a step's tasks share the job's CPUs."),
    "accel-bind": Option("", str, ignored="only --gpus-per-task gives each task cards of its own."),
    "wait": Option("W", str, ignored="a step lasts until all of its tasks have ended."),
    "unbuffered": Option("u", ignored=""),
    "disable-status": Option("X", ignored=""),
    "preserve-env": Option("E", ignored=""),
    "quit-on-interrupt": Option(ignored=""),
    "resv-ports": Option("", str, alone="", ignored=""),
    "slurmd-debug": Option("", str, ignored=""),
    "bcast": Option(refused="Keep the program on a shared file system."),
    "het-group": Option(refused="Submit a job for each part."),
    "immediate": Option("I", refused="`dibs submit --dry-run` says whether it would start now."),
    "jobid": Option(refused="`dibs exec ID` runs a command inside a job."),
    "multi-prog": Option(refused="Choose the program by $SLURM_PROCID, in a script."),
    "prolog": Option(refused="Run it in the script."),
    "epilog": Option(refused="Run it in the script."),
    "task-prolog": Option(refused="Run it in the script."),
    "task-epilog": Option(refused="Run it in the script."),
    "x11": Option(refused=_NO_SUCH),
}

MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_OPPOSITES = ("requeue", "no-requeue")
_RIVALS = (MEMORY, _OPPOSITES, ("cpus-per-task", "cpus-per-gpu"))


def override(*layers: Values) -> Values:
    """Later layers win, also over an option's rivals. Of opposites in one layer, the last does."""
    merged: Values = {}
    for layer in layers:
        for rivals in _RIVALS:
            if not layer.keys().isdisjoint(rivals):
                merged = {name: value for name, value in merged.items() if name not in rivals}
        merged |= layer
        for name in [name for name in layer if name in _OPPOSITES][:-1]:
            del merged[name]
    return merged
