"""GPUs allocated on Alibaba's pod lists at 130% demand, by the method of Weng et al. docs/simulate.md has it.

DIBS_TEST_DATA names the folder that holds traces/openb. Arguments name pod lists, or are the paths of others.
"""

import argparse
import csv
import os
import random
import statistics
from pathlib import Path

from dibs_coordinator.simulator.simulation import Simulation
from dibs_shared.scenario import Scenario, SimulatedJobs, SimulatedNodes
from dibs_shared.settings import Policy
from dibs_shared.spec import make_spec

DEMAND = 1.3
# BestFit and FGD, from "Beware of Fragmentation", USENIX ATC 2023.
PUBLISHED = {
    "default": (93.08, 95.39),
    "gpushare100": (85.01, 86.90),
    "multigpu40": (95.23, 96.99),
    "gpuspec33": (93.09, 94.55),
}


def rows(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_nodes(folder):
    return [
        SimulatedNodes(
            row["sn"],
            cpus=int(row["cpu_milli"]) // 1000,
            mem=f"{row['memory_mib']}M",
            gpus=int(row["gpu"]),
            labels={"model": row["model"]},
        )
        for row in rows(folder / "openb_node_list_gpu_node.csv")
    ]


def read_pods(path):
    return [
        make_spec(
            {
                "command": ["pod"],
                "cpus": int(row["cpu_milli"]) / 1000,
                "mem": f"{row['memory_mib']}M",
                "gpus": int(row["num_gpu"]) * int(row["gpu_milli"]) / 1000,
                "on": {"model": sorted({*row["gpu_spec"].split("|")})} if row.get("gpu_spec") else None,
            }
        )
        for row in rows(path)
    ]


def arrivals(pods, gpus, chance):
    """Shuffled, then cut or topped up with random ones until they ask for that many GPUs."""
    chosen = chance.sample(pods, len(pods))
    asked = sum(pod.gpus for pod in chosen)
    while asked > gpus:
        asked -= chosen.pop().gpus
    while (asked := asked + (pod := chance.choice(pods)).gpus) <= gpus:
        chosen.append(pod)
    return chosen


def percent_allocated(nodes, pods, placement, seed):
    """Nothing ends and nothing is reserved, so a pod that does not fit when it arrives is as good as dropped."""
    gpus = sum(node.gpus for node in nodes)
    chosen = arrivals(pods, DEMAND * gpus, random.Random(seed))
    jobs = [SimulatedJobs(pod, "", at=second) for second, pod in enumerate(chosen)]
    policy = Policy(placement=placement, reserve=False)
    run = Simulation(Scenario(nodes, [], jobs, is_replay=True), policy, seed, keep_events=False)
    run.run()
    return 100 * run.cluster.queues.root.held["gpus"] / (1000 * gpus)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="*", default=PUBLISHED)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    folder = Path(os.environ["DIBS_TEST_DATA"], "traces/openb")
    nodes = read_nodes(folder)
    for name in options.lists:
        pods = read_pods(folder / f"openb_pod_list_{name}.csv" if name in PUBLISHED else name)
        for placement, published in zip(("best-fit", "auto"), PUBLISHED.get(name, (None, None)), strict=True):
            found = [percent_allocated(nodes, pods, placement, seed) for seed in range(options.seeds)]
            mean, deviation = statistics.fmean(found), statistics.pstdev(found)
            beside = f"; published: {published:.2f}%" if published else ""
            print(f"{name}, {placement}: {mean:.2f}% (deviation {deviation:.2f}){beside}", flush=True)


if __name__ == "__main__":
    main()
