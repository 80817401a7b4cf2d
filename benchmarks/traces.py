"""The default policy and EASY on logs of the Parallel Workloads Archive. docs/simulate.md has the method.

DIBS_TEST_DATA names the folder that holds traces/swf. Arguments name some of its logs, or are the paths of others.
KUBE_PEER is as in placement.py.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
from pathlib import Path

from placement import peer_microseconds

# Mean bounded slowdown under EASY, from Gaussier et al., SC 2015.
PUBLISHED = {"KTH": 92.58, "CTC": 49.57, "SDSC": 87.87}


def cpu_seconds_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def replay(path, preset):
    """The summary, and the whole command's CPU time for each job, in microseconds."""
    before = cpu_seconds_of_children()
    command = [sys.executable, "-m", "dibs", "simulate", path, "--json", "--policy", f"preset={preset}"]
    summary = json.loads(subprocess.check_output(command))
    return summary, 1e6 * (cpu_seconds_of_children() - before) / summary["jobs"]


def main():
    peer, ratios = peer_microseconds(), []
    for name in sys.argv[1:] or PUBLISHED:
        path = next(Path(os.environ["DIBS_TEST_DATA"], "traces/swf").glob(f"{name}-*")) if name in PUBLISHED else name
        slowdowns = {}
        for preset in ("easy", "default"):
            summary, cost = replay(path, preset)
            slowdowns[preset] = summary["mean_bounded_slowdown"]
            print(
                f"{name}, {preset}: {summary['jobs']:,} jobs, slowdown {slowdowns[preset]:.2f},",
                f"mean wait {summary['mean_wait_s'] / 3600:.2f} h, longest {summary['max_wait_s'] / 3600:.1f} h,",
                f"{cost:.0f} us a job" + (f", 1/{peer / cost:.1f} of the peer" if peer else ""),
                flush=True,
            )
        anchor = PUBLISHED.get(name, slowdowns["easy"])
        ratios.append(slowdowns["default"] / anchor)
        print(f"{name}: of {anchor:.2f}, easy is {slowdowns['easy'] / anchor:.3f} and default is {ratios[-1]:.3f}")
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
