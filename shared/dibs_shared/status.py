"""What the status page asks and is told. However large the cluster, each answer is small."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from dibs_shared.api import Count, JobDetail, JobInfo, NodeInfo, QueueInfo, Request, RunningTask
from dibs_shared.carbon import PlanInfo

Span = Literal["15m", "2h", "1d", "7d"]
Search = Annotated[str, Meta(max_length=300)]


class OverviewQuery(Request):
    span: Span = "15m"


class NodesQuery(Request):
    search: Search = ""  # Words of a name, a label or a GPU's model.
    show: Literal["all", "trouble", "free-cpus", "free-gpus"] = "all"
    skip: Count = 0


class JobsQuery(Request):
    search: Search = ""  # Words of a name, a user, a queue or a command; or an id.
    state: Literal["all", "running", "waiting", "succeeded", "failed", "cancelled"] = "all"
    user: Search = ""
    queue: Search = ""
    before: Count | None = None


class Plot(Struct):
    """Means over `step` seconds each. Nothing was measured in a step that `times` leaves out."""

    step: float
    times: list[float]
    columns: dict[str, list[float]]


class Supply(Struct):
    """Of one resource, in the whole cluster."""

    total: float
    requested: float
    used: float
    free: float  # On nodes that take work.
    most_free: float  # On any one of them.
    waiting: float


class UserUse(Struct):
    name: str
    jobs: int
    share: float
    requested: dict[str, float]
    used: dict[str, float]


class Trouble(Struct):
    node: str
    state: str
    detail: str


class Overview(Struct):
    name: str
    link: str | None  # Where other machines find the page.
    nodes: dict[str, int]  # By state.
    troubles: list[Trouble]  # The first few.
    trouble_count: int
    supplies: dict[str, Supply]
    running: int  # Jobs.
    waiting: int
    users: list[UserUse]  # Those with the largest shares.
    user_count: int
    plot: Plot


class FoundJobs(Struct):
    jobs: list[JobInfo]  # The newest first.
    before: int | None  # For the next page; None on the last.


class Waits(Struct):
    """The first jobs that wait: the caller's, or if they have none, anyone's."""

    jobs: list[JobInfo]
    are_own: bool


class FoundNodes(Struct):
    nodes: list[NodeInfo]
    total: int
    per_page: int


class NodeStatus(Struct):
    node: NodeInfo
    tasks: list[RunningTask]  # The first few hundred.


class QueueStatus(Struct):
    queue: QueueInfo
    depth: int
    users: list[UserUse]  # Those with the largest shares.


class Queues(Struct):
    queues: list[QueueStatus]  # Each after its parent.
    count: int
    totals: dict[str, float]


class JobStatus(Struct):
    job: JobDetail  # Without `refusals`.
    plot: Plot | None


class PlanStatus(Struct):
    plan: PlanInfo  # With the first jobs to start.
    count: int
    grams: float  # Of all the jobs that have both estimates.
    grams_at_once: float
