"""What `dibs simulate` runs, and what it finds. docs/simulate.md describes the file."""

from typing import Annotated

from msgspec import Struct, field

from dibs_shared import options as kinds
from dibs_shared.carbon import LOCAL, Power, Series
from dibs_shared.options import WORD, Kind, Option, Options
from dibs_shared.settings import QueueSpec
from dibs_shared.spec import JobSpec
from dibs_shared.units import parse_duration

MAX_JOBS = 5_000_000
MAX_NODES = 100_000
MAX_CPUS = 1_000_000  # On one node.

_SECONDS = Kind(lambda value: parse_duration(kinds.read_duration(value)), float)


def _count(low: int, high: int) -> Kind:
    return Kind(kinds.read_count, kinds.check_between(low, high))


class SimulatedNodes(Struct):
    name: Annotated[str, Option(WORD, "", "")] = "node"
    count: Annotated[int | None, Option(_count(1, MAX_NODES), "", "")] = None
    cpus: Annotated[int, Option(_count(1, MAX_CPUS), "", "")] = 1
    mem: Annotated[str, Option(kinds.SIZE, "", "")] = "1024T"
    gpus: Annotated[int, Option(_count(0, 1024), "", "")] = 0
    disk: Annotated[str, Option(kinds.SIZE, "", "")] = "1024T"
    numa: Annotated[int, Option(_count(1, 64), "", "")] = 1
    threads: Annotated[int, Option(_count(1, 8), "", "")] = 1
    gpu_type: Annotated[str, Option(Kind(kinds.read_text, str), "", "")] = ""
    labels: Annotated[dict[str, str], Option(kinds.LABELS, "", "")] = {}
    taints: Annotated[list[str], Option(kinds.WORDS, "", "")] = []
    resources: Annotated[dict[str, str], Option(kinds.RESOURCES, "", "")] = {}
    at: Annotated[float, Option(_SECONDS, "", "")] = 0.0
    until: Annotated[float | None, Option(_SECONDS, "", "")] = None
    cluster: Annotated[str, Option(WORD, "", "")] = LOCAL


class SimulatedCluster(Struct):
    """The series are on the virtual clock."""

    name: str = LOCAL
    power: Power = field(default_factory=Power)
    intensity: Series | None = None
    forecast: Series | None = None  # What the planner is told, where that differs.


class SimulatedJobs(Struct, gc=False):
    spec: JobSpec
    source: str  # Where it was written, for messages.
    after: dict[str, list[str]] = {}  # By option, the names of other jobs.
    at: Annotated[float, Option(_SECONDS, "", "")] = 0.0
    runs: Annotated[float | None, Option(_SECONDS, "", "")] = None
    user: Annotated[str, Option(WORD, "", "")] = "user"
    count: Annotated[int | None, Option(_count(1, MAX_JOBS), "", "")] = None
    name: str | None = None  # In place of the spec's, so that a trace's jobs can share their specs.


class Scenario(Struct):
    nodes: list[SimulatedNodes]
    queues: list[QueueSpec]
    jobs: list[SimulatedJobs]
    is_replay: bool = False  # A job that these nodes and queues refuse is then dropped, and is no error.
    dropped: dict[str, int] = {}  # How many of a trace's rows, for each reason.
    notes: list[str] = []  # What had to be assumed.
    clusters: list[SimulatedCluster] = []
    start: float = 0  # The moment at which the virtual clock shows 0.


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
    dropped: int
    dropped_for: dict[str, int]
    notes: list[str]
    policy: str = ""  # The settings that tell it from the others in a comparison.
    kwh: float | None = None  # This and the next are estimates.
    grams: float | None = None
    deadlines: int = 0
    late: list[str] = []  # The jobs that had not succeeded by theirs.
    suspensions: int = 0
