"""Bodies of the HTTP API's requests and replies."""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct

from dibs_shared.errors import BadInput
from dibs_shared.spec import JobSpec

# It changes only when a client could misread an answer, not when routes or fields are added.
API_VERSION, VERSION_HEADER = "1", "Dibs-Api"
MAX_REQUEST_BYTES = 256 << 20
MAX_JOBS_PER_REQUEST = 100_000
MAX_PAGE = 5000
MAX_WAITED_FOR = 10_000
# A request that waits is answered by then, so that a client can tell a quiet job from a dead coordinator.
MAX_WAIT_SECONDS = 30.0

Count = Annotated[int, Meta(ge=0, le=1 << 62)]
Side = Annotated[int, Meta(ge=0, lt=1 << 16)]


class State(StrEnum):
    PENDING = "pending"
    HELD = "held"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.CANCELLED)

    def __repr__(self) -> str:
        return repr(self.value)


def parse_id(text: str) -> tuple[int, int | None]:
    """The job's id, and the task's index if one is named."""
    job, dot, index = text.partition(".")
    if not all(part.isdecimal() and len(part) < 19 for part in ([job, index] if dot else [job])):
        raise BadInput(f"{text[:40]!r} is not a job's id. Write it like 12, or 12.3 for one task.")
    return int(job), int(index) if dot else None


class Request(Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Submission(Request):
    jobs: Annotated[list[JobSpec], Meta(max_length=MAX_JOBS_PER_REQUEST)]
    environment: dict[str, str] = {}


class Selection(Request):
    """Jobs by id, or all that match every filter given."""

    ids: Annotated[list[int | str], Meta(max_length=MAX_JOBS_PER_REQUEST)] = []
    user: str | None = None
    queue: str | None = None
    name: str | None = None

    @property
    def filtered(self) -> bool:
        return (self.user, self.queue, self.name) != (None, None, None)


class Requeue(Selection):
    failed: bool = False
    resume: bool = False


class Update(Selection):
    options: dict[str, Any] = {}


class Settings(Request):
    """Changes to a queue, a node or the policy, as the command line takes them."""

    options: dict[str, Any] = {}


class Listing(Selection):
    all: bool = False
    newest_first: bool = False
    after: Count | None = None  # The last id of the page before.
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = MAX_PAGE


class Page(Request):
    after: Count = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = MAX_PAGE


class Slice(Request):
    """With neither field, the whole list. Else it is sorted, and the reply's Link header leads to the next page."""

    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] | None = None


class Wait(Request):
    ids: Annotated[list[int | str], Meta(max_length=MAX_WAITED_FOR)]
    timeout: Annotated[float, Meta(ge=0)] = MAX_WAIT_SECONDS


class Cursor(Struct, frozen=True, order=True):
    """How much of a job's output has been read."""

    position: Count = 0
    attempt: Count = 0
    stdout: Count = 0
    stderr: Count = 0


class OutputRequest(Request):
    cursor: Cursor = Cursor()
    follow: bool = False


class Input(Request):
    offset: Count
    data: bytes  # Empty at the end of the input.
    window: tuple[Side, Side] | None = None  # In place of data: the terminal's new size.


class Exec(Request):
    spec: JobSpec


class Signalling(Request):
    signal: str
    to: Annotated[str, Meta(max_length=64)] = "all"  # Or "command", or the name of some of its processes.


class Shutdown(Request):
    force: bool = False


class NewToken(Request):
    user: str | None = None
    node: str | None = None  # Empty for one that any new node may join with.
    expires: str | None = None


class Revoke(Request):
    ids: set[Count] = set()
    tokens: list[str] = []
    user: str | None = None
    node: str | None = None


class Join(Request):
    name: str
    cluster: str | None  # That the journal belongs to.
    secret: Annotated[bytes, Meta(min_length=24, max_length=64)]  # For the new credential.
    credential: bytes = b""  # The secret of one that it has already.


class Joined(Struct):
    is_new: bool  # If not, the credential that it had is still good.


class MadeToken(Struct):
    token: str


class TokenInfo(Struct):
    id: int
    kind: str
    name: str
    created_by: str
    created_at: float
    expires_at: float | None


class Me(Struct):
    user: str
    admin: bool


class PastJob(Struct):
    """An ended job that ran, as much of it as a replay needs."""

    id: int
    user: str
    submitted_at: float
    spec: JobSpec
    runs: float  # The mean seconds of its tasks.


class History(Struct):
    jobs: list[PastJob]
    after: int | None  # For the next page; None on the last.


class Ids(Struct):
    ids: list[int]


class JobInfo(Struct, kw_only=True, gc=False):
    """A job, or one task of it. Sizes are bytes; times are seconds, and moments seconds since 1970."""

    id: int
    task: int | None = None
    name: str
    user: str
    queue: str
    state: State
    reason: str | None
    message: str
    exit_code: int | None
    counts: dict[str, int]
    command: list[str]
    cpus: float
    mem: int
    gpus: float
    priority: int
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    cluster: str | None = None  # Once the planner has released it.


class Footprint(Struct):
    """Estimates, from what a job asked for. Grams are None where the intensity of that time is not known."""

    kwh: float
    grams: float | None
    grams_at_once: float | None  # Had it started when it was submitted, on the next field's cluster.
    at_once_on: str


class Used(Struct):
    """What a running task uses now."""

    cpus: float
    mem: int
    disk: int
    gpu_percent: int | None
    gpu_mem: int
    gpu_idle_seconds: float | None


class RunningTask(Struct, kw_only=True):
    job: int
    task: int | None
    name: str
    user: str
    queue: str
    node: str
    started_at: float
    cpus: float
    mem: int
    gpus: float
    used: Used | None


class VolumeInfo(Struct):
    name: str
    user: str
    size: int
    node: str | None
    jobs: list[int]


class GpuInfo(Struct):
    uuid: str
    model: str
    mem: int
    numa: int
    requested: float
    percent: int | None
    mem_used: int | None
    barred: str | None


class NumaInfo(Struct):
    id: int
    cores: tuple[tuple[int, ...], ...]
    pinned: list[int]
    mem: int
    mem_requested: int
    mem_used: int | None


class AttemptInfo(Struct, kw_only=True):
    task: int
    attempt: int
    state: State
    node: str
    started_at: float | None
    ended_at: float | None = None
    reason: str | None = None
    message: str = ""
    exit_code: int | None = None
    cpu_seconds: float | None = None
    peak_mem: int | None = None
    pinned: tuple[int, ...] = ()
    numa: tuple[int, ...] = ()
    gpus: tuple[str, ...] = ()
    used: Used | None = None
    line: str | None = None  # Of --each.


class JobDetail(JobInfo, kw_only=True):
    cwd: str
    array: str | None
    time: float | None
    retries: int
    after: list[int]
    after_any: list[int]
    after_fail: list[int]
    signal: str
    grace: float
    output: str | None
    tasks: int | None
    min_tasks: int | None
    per_node: int | None
    within: str | None
    resource: dict[str, str]
    on: list[str]
    tolerate: list[str]
    node: str | None
    best_effort: bool
    no_preempt: bool
    protected: bool
    cores: int | None
    numa: str
    gpu_type: str | None
    disk: int
    volume: list[str]
    network: str
    retry_mem: str | None
    deadline: str | None = None
    suspendable: bool = False
    carbon: Footprint | None = None
    advice: list[str]  # Where the request was far from the use.
    evicted_by: int | None
    refusals: dict[str, list[str]]  # For waiting tasks: each reason, with the nodes that gave it.
    attempts: list[AttemptInfo]  # A bounded number, chosen from the running and the failed first.


class Why(Struct, kw_only=True):
    """Why a job waits; or, from a dry run, what would become of it."""

    id: int | None
    state: State
    reason: str | None
    message: str
    refusals: dict[str, int] = {}  # How many nodes gave each reason.
    ahead: list[int] = []  # The first few.
    ahead_count: int = 0
    start_at: float | None = None  # When there should be room, by the running tasks' time limits.
    nodes: list[str] = []  # Where it would start, or the nodes that are kept for it.
    evicts: list[int] = []
    changes: list[dict[str, Any]] = []  # Options for `dibs update`, each of which would start it now.
    text: str = ""


class QueueInfo(Struct, kw_only=True):
    name: str
    parent: str | None
    state: str
    weight: float
    priority: int
    reclaimable: bool
    cap: dict[str, float]
    guarantee: dict[str, float]
    deserved: dict[str, float]  # As set, or else as its weight and the present demand give it.
    guarantee_as_set: dict[str, float]  # Without its children's.
    deserved_as_set: dict[str, float]
    used: dict[str, float]
    waiting: dict[str, float]
    share: float  # Its dominant share of the cluster.
    past_use: float
    jobs: int
    users: list[str] | None
    max_priority: int | None
    max_time: str | None
    max_job: dict[str, float]
    default_cpus: float | None
    default_mem: str | None
    default_time: str | None
    gpu_idle: str | None
    allow_protected: bool


class JobPage(Struct):
    jobs: list[JobInfo]
    total: int


class Progress(Struct):
    tasks: int
    ended: int
    failed: int
    jobs: list[JobInfo] | None = None  # Given once all have ended.


class Chunk(Struct):
    task: int
    data: bytes
    stderr: bool = False


class Output(Struct):
    chunks: list[Chunk]
    cursor: Cursor
    done: bool


class InputReceipt(Struct):
    taken: bool  # If not, send it again.
    closed: bool = False  # The task takes no more.


class StrayInfo(Struct):
    """A task that runs on a node, though the store does not know it or has given it up."""

    job: int
    user: str
    cpus: float
    mem: int


class NodeInfo(Struct):
    name: str
    state: str
    reason: str | None
    enforcement: str
    cpus: int
    cpus_requested: float
    mem: int
    mem_requested: int
    mem_available: int | None
    disk: int
    disk_free: int | None
    tasks: int
    gpus: int
    gpus_requested: float
    labels: dict[str, str]
    cpus_used: float | None
    cpus_used_outside: float | None
    cpu_percent: dict[int, int]
    disk_requested: int
    sockets: int
    numa: list[NumaInfo]
    cards: list[GpuInfo]
    addresses: int
    taints: list[str]
    resources: dict[str, float]
    address: str = ""
    strays: list[StrayInfo] = []
    version: str | None = None  # Of its agent's dibs, once that has connected.


class Finding(Struct):
    what: str
    ok: bool
    detail: str
    fix: str = ""


class Health(Struct):
    status: str
    nodes_up: int
    pid: int
    version: str = ""


class Problem(Struct):
    error: str
    message: str
