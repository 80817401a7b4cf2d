import os
import time

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def square(number):
    import os

    return number * number, os.environ["SLURM_JOB_NUM_NODES"]


def comes_to(provider, job, state):
    while (found := provider.status([job])[0].state) != state:
        assert found in (JobState.PENDING, JobState.RUNNING), found
        time.sleep(0.1)


provider = SlurmProvider(nodes_per_block=2, init_blocks=1, max_blocks=1, launcher=SrunLauncher(), walltime="00:10:00")
executor = HighThroughputExecutor(address="127.0.0.1", provider=provider, max_workers_per_node=1)
with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, strategy_period=0.5)):
    assert [future.result() for future in map(square, range(4))] == [(n * n, "2") for n in range(4)]

provider = SlurmProvider(walltime="00:10:00")
provider.script_dir = os.getcwd()
provider.launcher = lambda command, *_: command  # Parsl's own launchers hide a command's status.
comes_to(provider, provider.submit("exit 3", 1), JobState.FAILED)
comes_to(provider, job := provider.submit("sleep 600", 1), JobState.RUNNING)
assert os.system(f"scancel {job}") == 0
comes_to(provider, job, JobState.CANCELLED)
print("finished")
