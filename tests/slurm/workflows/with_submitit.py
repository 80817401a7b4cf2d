import os
import subprocess
import time
from pathlib import Path

import submitit


def until(condition):
    while not condition():
        time.sleep(0.05)


def state_of(job):
    return job.get_info(mode="force").get("State")


def place():
    where = submitit.JobEnvironment()
    return where.global_rank, where.num_tasks, where.hostnames[where.node]


class Training(submitit.helpers.Checkpointable):
    """Its first attempt ends only by a preemption."""

    has_begun = False

    def __call__(self):
        if not self.has_begun:
            self.has_begun = True
            Path("training").touch()
            until(lambda: False)
        return f"resumed in attempt {os.environ['DIBS_ATTEMPT']}"


def executor(**parameters):
    made = submitit.AutoExecutor("logs")
    assert made.cluster == "slurm"
    made.update_parameters(timeout_min=10, **parameters)
    return made


def result_of(job):
    until(lambda: job.done(force_check=True))
    return job.results()


squares = executor(slurm_array_parallelism=2, mem_gb=1).map_array(pow, [2, 3, 4], [2, 2, 2])
assert [result_of(job) for job in squares] == [[4], [9], [16]]

places = result_of(executor(nodes=2, tasks_per_node=1).submit(place))
assert [one[:2] for one in places] == [(0, 2), (1, 2)] and {one[2] for one in places} == {"n1", "n2"}, places

crashed = executor().submit(os._exit, 3)
until(lambda: crashed.done(force_check=True))
assert state_of(crashed) == "FAILED"

training = executor(cpus_per_task=2, slurm_nodelist="n1").submit(Training())
until(Path("training").exists)
waiting = executor(slurm_nodelist="n1").submit(place)
assert state_of(waiting) == "PENDING"
waiting.cancel()
assert waiting.done(force_check=True) and state_of(waiting) == "CANCELLED"

subprocess.run(["dibs", "run", "--priority", "1", "--node", "n1", "true"], check=True, stdin=subprocess.DEVNULL)
assert result_of(training) == ["resumed in attempt 2"]
print("finished")
