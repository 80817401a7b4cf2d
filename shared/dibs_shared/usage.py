"""What `dibs usage` asks, and is told."""

from typing import Literal, get_args

from msgspec import Struct, field

from dibs_shared.api import Request

MAX_ROWS = 200_000
Period = Literal["day", "week", "month", "year"]
Grouping = Literal["user", "queue", Period]
GROUPINGS: tuple[str, ...] = get_args(Grouping)


class UsageQuery(Request):
    """`since` and `until` are included. Each is a day, a month or a year, or a time ago such as `7d`."""

    by: list[Grouping] = field(default_factory=lambda: ["user", "queue"])
    since: str | None = None
    until: str | None = None
    user: str | None = None
    queue: str | None = None


class UsageRow(Struct):
    """Hours are those reserved; of memory, in GiB. An efficiency is the share that was used, where that is known."""

    period: str | None
    user: str | None
    queue: str | None
    jobs: int
    tasks: int
    cpu_hours: float
    cpu_hours_used: float
    cpu_efficiency: float | None
    mem_gib_hours: float
    mem_efficiency: float | None
    gpu_hours: float
    gpu_efficiency: float | None
    kwh: float
    grams: float | None  # Of CO2, for all of the energy but the next field's.
    kwh_unknown_carbon: float


class Waste(Struct):
    """What one user reserved in one queue and left unused, or spent on tasks that failed."""

    user: str
    queue: str
    kind: Literal["cpus", "mem", "gpus", "failed"]
    hours: float
    share: float
    job: int | None  # That of the worst task.
    text: str


class UsageReport(Struct):
    since: str | None
    until: str | None
    rows: list[UsageRow]
    total: UsageRow
    waste: list[Waste]  # The biggest first.
