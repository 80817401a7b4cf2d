"""Jobs as a flat table that is cheap to make and to read: a row for a job, or for some of an array's tasks."""

from typing import Annotated

from msgspec import Meta, Struct

from dibs_shared.api import MAX_JOBS_PER_REQUEST, Count, State

Names = Annotated[list[str], Meta(max_length=1000)]


class RowQuery(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Each list that is not empty must hold the job's value. An id that no job has matches nothing."""

    ids: Annotated[list[Count], Meta(max_length=MAX_JOBS_PER_REQUEST)] = []
    users: Names = []
    queues: Names = []
    names: Names = []
    ended_since: float | None = None  # Without it, only unfinished work.
    particulars: bool = False
    start: tuple[Count, Count] = (0, 0)  # The `next` of the page before.


class Particulars(Struct):
    """What takes longer to look up."""

    command: list[str]
    cwd: str
    notes: dict[str, str]
    files: tuple[str, str, str]  # The patterns of its input, output and errors.
    waits_for: list[tuple[int, str]]
    once: bool


class Row(Struct, array_like=True, omit_defaults=True, gc=False):
    id: int
    name: str
    user: str
    queue: str
    state: State
    reason: str | None
    submitted_at: float
    time: float | None
    cpus: float  # These three are for each task.
    mem: int
    gpus: float
    ranks: int
    priority: int
    nodes: str = ""  # With commas between.
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    attempt: int = 1
    cpu_seconds: float | None = None
    peak_mem: int | None = None
    indices: list[tuple[int, int, int]] | None = None  # Of an array's tasks: first, last and step.
    has_last: bool = True  # The array's last task is among them.
    at_once: int = 0
    particulars: Particulars | None = None  # On the wire, only in the first of a job's rows on a page.


class RowPage(Struct):
    rows: list[Row]
    next: tuple[int, int] | None
