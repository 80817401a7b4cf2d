"""Clusters as the planner knows them, their grids' intensity, and what `dibs plan` shows."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from dibs_shared import options as kinds
from dibs_shared.api import Count, JobInfo, Request
from dibs_shared.errors import BadInput
from dibs_shared.options import Kind, Option, Options, or_none
from dibs_shared.spec import JobSpec

LOCAL, ANY = "local", "any"
MAX_CLUSTERS = 100
MAX_POINTS = 500_000
MAX_GRAMS_PER_KWH = 5000
# A longer gap between two values is not known, rather than the same as the first.
_LONGEST_GAP_SECONDS = 6 * 3600

Grams = Annotated[float, Meta(ge=0, le=MAX_GRAMS_PER_KWH)]
Moment = Annotated[float, Meta(ge=0, le=1e11)]
Amounts = tuple[float, float, float]  # CPUs, GiB of memory, GPUs.


class Series(Struct):
    """Grams of CO2 for a kWh. Each value holds until the next time; None is not known, as the last always is."""

    times: Annotated[list[Moment], Meta(max_length=2 * MAX_POINTS)] = []
    grams: list[Grams | None] = []

    @classmethod
    def of(cls, points: Iterable[tuple[float, float]]) -> "Series":
        ordered, series = sorted(dict(points).items()), cls()
        steps = sorted(later[0] - earlier[0] for earlier, later in pairwise(ordered))
        step = steps[len(steps) // 2] if steps else 3600
        for (at, grams), (next_at, _) in pairwise([*ordered, (float("inf"), 0)]):
            has_gap = next_at - at > max(_LONGEST_GAP_SECONDS, 2 * step)
            series.times += [at, at + step][: 1 + has_gap]
            series.grams += [grams, None][: 1 + has_gap]
        return series

    def between(self, start: float, stop: float) -> "Series":
        first, last = max(0, bisect_right(self.times, start) - 1), bisect_right(self.times, stop)
        return Series([*self.times[first:last], stop], [*self.grams[first:last], None])

    def since(self, start: float) -> "Series":
        """With times counted from then."""
        return Series([at - start for at in self.times], self.grams)

    def known_until(self, start: float) -> float:
        first = bisect_right(self.times, start) - 1
        return start if first < 0 else max(start, self.times[self.grams.index(None, first)])

    def mean(self, start: float, stop: float) -> float | None:
        """None unless all of that time is known."""
        if self.known_until(start) < max(stop, start + 1e-3):
            return None
        part = self.between(start, max(stop, start + 1e-3))
        edges = [start, *part.times[1:]]
        total = sum(
            (later - at) * (grams or 0) for (at, later), grams in zip(pairwise(edges), part.grams, strict=False)
        )
        return total / (edges[-1] - start)


def _check_zone(zone: str) -> None:
    if not re.fullmatch(r"[A-Z]{2}(-[A-Z0-9]{1,8}){0,3}|GB:([A-Z]{1,2}\d[A-Z\d]?|\d{1,2})", zone):
        raise BadInput(f"{zone[:40]!r} is not a zone. Write it like DE, US-CAL-CISO, GB, or GB:RG10 for a postcode.")


def _check_url(url: str) -> None:
    if not re.fullmatch(
        r"https://[^\s?#@]{1,500}|http://(127\.0\.0\.1|localhost|\[::1\])(:\d+)?(/[^\s?#]{0,500})?", url
    ):
        raise BadInput(f"{url[:70]!r} will not do. Give an https address, or an http one on this machine.")


def _check_key(key: str) -> None:
    if not re.fullmatch(r"[!-~]{1,500}", key):
        raise BadInput("a key is up to 500 letters, digits and signs, with no spaces.")


_ZONE = or_none(Kind(lambda value: kinds.read_text(value).strip().upper(), _check_zone))
_URL, _KEY = or_none(Kind(kinds.read_text, _check_url)), or_none(Kind(kinds.read_text, _check_key))
_WATTS, _PUE = (
    Kind(kinds.read_number, kinds.check_between(0, 100_000)),
    Kind(kinds.read_number, kinds.check_between(1, 10)),
)


class Power(Struct):
    """What a job adds to the bill. Idle power is left out, since no plan changes it."""

    cpu_watts: Annotated[float, Option(_WATTS, "W", "For each CPU that a job asks for. Default 6.")] = 6
    mem_watts: Annotated[float, Option(_WATTS, "W", "For each GiB. Default 0.4.")] = 0.4
    gpu_watts: Annotated[float, Option(_WATTS, "W", "For each GPU. Default 300.")] = 300
    pue: Annotated[float, Option(_PUE, "N", "The building's power over the machines'. Default 1.3.")] = 1.3

    def kilowatts(self, amounts: Amounts) -> float:
        """A job that reserves no CPU still uses some."""
        cpus, mem, gpus = amounts
        return max(
            1e-6, self.pue * (self.cpu_watts * (cpus or 1) + self.mem_watts * mem + self.gpu_watts * gpus) / 1000
        )


class Grid(Struct):
    zone: Annotated[str | None, Option(_ZONE, "ZONE", "Of Electricity Maps, such as DE; or GB[:POSTCODE].")] = None
    api_key: Annotated[str | None, Option(_KEY, "KEY", "For Electricity Maps. GB needs none.")] = None
    api_url: Annotated[str | None, Option(_URL, "URL", "In place of the service's own address.")] = None

    @property
    def is_british(self) -> bool:
        return bool(self.zone and self.zone.partition(":")[0] == "GB" and (":" in self.zone or not self.api_key))


POWER_OPTIONS, GRID_OPTIONS = Options(Power, "cluster"), Options(Grid, "cluster")
CLUSTER_OPTIONS = Options(Grid, "cluster")
CLUSTER_OPTIONS.update(POWER_OPTIONS)


class ClusterChange(Request):
    options: dict[str, Any] = field(default_factory=dict)
    token: str | None = None
    intensity: Series | None = None


class Load(Struct):
    """What is taken, as amounts and the seconds for which they may stay so; infinite without a time limit."""

    capacity: Amounts = (0, 0, 0)
    largest: Amounts = (0, 0, 0)  # The most that any node has of each.
    ordinary: list[tuple[float, Amounts]] = []
    flexible: list[tuple[float, Amounts]] = []  # By jobs that this planner has released.
    queued: Amounts = (0, 0, 0)  # Amounts times seconds, of waiting jobs that have a limit.

    def room_for(self, each: Amounts) -> int:
        """How many such tasks it could run at once, if it were empty and one node."""
        return int(min((whole / one for whole, one in zip(self.capacity, each, strict=True) if one), default=1e9))


class ClusterInfo(Struct, kw_only=True):
    name: str
    address: str | None
    state: str
    note: str
    zone: str | None
    source: str | None
    intensity: float | None  # Now.
    forecast_until: float | None
    cpus: float
    cpus_requested: float
    gpus: float
    cpu_watts: float
    mem_watts: float
    gpu_watts: float
    pue: float
    forecast: list[float | None] = []  # Only in a plan: for each half hour.


class PlannedJob(Struct):
    id: int
    name: str
    user: str
    cluster: str
    start_at: float
    pieces: list[tuple[float, float]]  # When it may run, by its time limit.
    deadline: float | None
    grams: float | None  # Estimates.
    grams_at_once: float | None


class PlanInfo(Struct):
    made_at: float | None
    forecast_from: float
    notes: list[str]
    clusters: list[ClusterInfo]
    jobs: list[PlannedJob]


class Order(Struct, omit_defaults=True):
    """What a hub wants of one job. It is obeyed once for each serial, so it can be sent any number of times."""

    key: Annotated[str, Meta(max_length=100)]
    user: str
    serial: Count = 0
    spec: JobSpec | None = None  # Until the hub has heard that the job was made, or refused.
    environment: dict[str, str] = {}
    held: bool = False
    suspended: bool = False
    cancelled: bool = False
    cancelled_tasks: list[Count] = []  # Positions.
    requeues: Count = 0
    only_failed: bool = False
    is_movable: bool = False  # The hub may stop it, so it is left out of the load.


class Orders(Request):
    orders: Annotated[list[Order], Meta(max_length=100_000)] = field(default_factory=list)
    # Would these users' jobs be taken?
    trials: Annotated[dict[int, tuple[str, JobSpec]], Meta(max_length=1000)] = field(default_factory=dict)


Stretch = tuple[float, float, float]  # From, until, and the seconds that tasks ran in between.


class Refusal(Struct, frozen=True):
    text: str
    is_final: bool = False  # Else it may pass, as when a queue is closed.


class Receipt(Struct, omit_defaults=True):
    """With neither a job nor a refusal, the cluster knows nothing of that key."""

    serial: int = 0
    requeues: int = 0
    refusal: Refusal | None = None  # No order up to that serial will make it.
    job: JobInfo | None = None
    running_since: float | None = None
    stretches: list[Stretch] = []  # Once it has ended.


class Receipts(Struct):
    cluster: str
    load: Load
    receipts: dict[str, Receipt]
    refusals: dict[int, Refusal | None]  # For each trial.
