import os
import subprocess
import time

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client, KilledWorker


def until(condition):
    while not condition():
        time.sleep(0.05)


def slurm(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout.strip()


dask.config.set({"distributed.scheduler.allowed-failures": 0})
cluster = SLURMCluster(
    cores=1,
    memory="1GB",
    nanny=False,
    log_directory="logs",
    scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False},
    worker_extra_args=["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"],
)
with cluster, Client(cluster) as client:
    cluster.scale(3)
    client.wait_for_workers(3)
    assert sum(client.gather(client.map(abs, range(-10, 0)))) == 55
    (failing, failed), (_, cancelled), (_, last) = client.run(os.getenv, "SLURM_JOB_ID").items()

    assert isinstance(client.submit(os._exit, 3, workers=[failing]).exception(), KilledWorker)
    until(lambda: slurm("sacct", "-nXPo", "state", "-j", failed) == "FAILED")

    slurm("scancel", cancelled)
    until(lambda: len(client.nthreads()) == 1)
    assert client.submit(os.getenv, "SLURM_JOB_ID").result() == last
until(lambda: not slurm("squeue", "-h"))
print("finished")
