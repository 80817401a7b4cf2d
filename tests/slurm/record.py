"""Runs the cases on a real Slurm of two nodes, and records what it did. `make test-slurm` says how to start it."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.peers import Slurm
from tests.slurm.cases import CASES, FIRST_ID, RECORDING, run_case

SETTINGS = f"""FirstJobId={FIRST_ID}
MaxArraySize=100001
EnforcePartLimits=ALL
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=2
DependencyParameters=kill_invalid_depend
AccountingStoreFlags=job_comment
PartitionName=general Nodes=ALL Default=YES
PartitionName=short Nodes=ALL MaxTime=60
"""


def main(names):
    if len(Path("/proc/net/dev").read_text().splitlines()) > 3 or os.getpid() > 10:
        sys.exit("Slurm listens on every address. Run this inside new network and PID namespaces.")
    # Slurm looks up no name while 127.0.0.1 is the only address.
    subprocess.run("ip link set lo up && ip address add 127.0.0.2/8 dev lo", shell=True, check=True)
    results = json.loads(RECORDING.read_text()) if names and RECORDING.exists() else {}
    with tempfile.TemporaryDirectory() as folder, closing(Slurm(Path(folder), ["n1", "n2"], SETTINGS, True)):
        env = {"PATH": "/usr/bin:/bin", "SLURM_CONF": os.environ["SLURM_CONF"], "HOME": "/", "LAG": "6"}
        subprocess.run("sacctmgr -Qi add account lab && sacctmgr -Qi add user root account=lab", shell=True, check=True)
        for name in CASES:
            if not names or name not in results or any(part in name for part in names):
                results[name], complaints = run_case(name, env)
                print(name, complaints, sep="\n", end="", flush=True)
                RECORDING.write_text(
                    json.dumps({one: results[one] for one in CASES if one in results}, indent=1) + "\n"
                )


if __name__ == "__main__":
    main(sys.argv[1:])
