"""What `dibs simulate` runs, and what it finds. docs/simulate.md describes the file."""

from typing import Annotated

from msgspec import Struct

from dibs_shared import options as kinds
from dibs_shared.options import DURATION, WORD, Kind, Option, Options
from dibs_shared.settings import QueueSpec
from dibs_shared.spec import JobSpec

MAX_JOBS = 5_000_000
MAX_NODES = 100_000


def _count(low: int, high: int) -> Kind:
    return Kind(kinds.read_count, kinds.check_between(low, high))


class SimulatedNodes(Struct):
    name: Annotated[str, Option(WORD, "", "")] = "node"
    count: Annotated[int | None, Option(_count(1, MAX_NODES), "", "")] = None
    cpus: Annotated[int, Option(_count(1, 1_000_000), "", "")] = 1
    mem: Annotated[str, Option(kinds.SIZE, "", "")] = "1024T"
    gpus: Annotated[int, Option(_count(0, 1024), "", "")] = 0
    disk: Annotated[str, Option(kinds.SIZE, "", "")] = "1024T"
    numa: Annotated[int, Option(_count(1, 64), "", "")] = 1
    threads: Annotated[int, Option(_count(1, 8), "", "")] = 1
    gpu_type: Annotated[str, Option(Kind(kinds.read_text, str), "", "")] = ""
    labels: Annotated[dict[str, str], Option(kinds.LABELS, "", "")] = {}
    taints: Annotated[list[str], Option(kinds.WORDS, "", "")] = []
    resources: Annotated[dict[str, str], Option(kinds.RESOURCES, "", "")] = {}
    at: Annotated[str, Option(DURATION, "", "")] = "0"
    until: Annotated[str | None, Option(DURATION, "", "")] = None


class SimulatedJobs(Struct):
    spec: JobSpec
    source: str  # Where it was written, for messages.
    after: dict[str, list[str]] = {}  # By option, the names of other jobs.
    at: Annotated[str, Option(DURATION, "", "")] = "0"
    runs: Annotated[str | None, Option(DURATION, "", "")] = None
    user: Annotated[str, Option(WORD, "", "")] = "user"
    count: Annotated[int | None, Option(_count(1, MAX_JOBS), "", "")] = None


class Scenario(Struct):
    nodes: list[SimulatedNodes]
    queues: list[QueueSpec]
    jobs: list[SimulatedJobs]


NODE_OPTIONS = Options(SimulatedNodes, "node")
RUN_OPTIONS = Options(SimulatedJobs, "job")


class Happening(Struct, omit_defaults=True, gc=False):
    time: float
    event: str
    job: str
    task: int
    node: str
    cpus: tuple[int, ...]
    gpus: tuple[str, ...] = ()
    by: str | None = None  # The job that an eviction is for.
    reason: str | None = None  # Why a task that finished did not succeed.


class Summary(Struct):
    jobs: int
    finished: int
    makespan_s: float
    mean_wait_s: float
    max_wait_s: float
    mean_bounded_slowdown: float
    utilization: float
    gpu_utilization: float
    evictions: int
    waiting: dict[str, str]  # For the first jobs that were left waiting, why.
