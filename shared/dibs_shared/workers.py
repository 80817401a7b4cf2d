"""What an Executor and its workers say to each other through the API: two streams of bytes for each attempt.

The coordinator and the nodes never look inside them. Offsets make every request safe to repeat.
"""

from typing import Annotated

from msgspec import Meta, Struct

from dibs_shared.api import Count, Request, State

MAX_WORKERS = 10_000
MAX_PARCEL_BYTES = 1 << 20


class Mark(Struct, gc=False):
    """A place in a stream of one attempt."""

    job: Count
    position: Count
    attempt: Count
    offset: Count


class Parcel(Mark):
    data: Annotated[bytes, Meta(min_length=1, max_length=MAX_PARCEL_BYTES)]


class Parcels(Request):
    parcels: Annotated[list[Parcel], Meta(max_length=MAX_WORKERS)]


class Taken(Struct):
    taken: list[bool]  # For each parcel. If not, send it again.


class Marks(Request):
    """How much of each worker's replies has been read. What comes before is then forgotten."""

    marks: Annotated[list[Mark], Meta(min_length=1, max_length=MAX_WORKERS)]


class Ending(Struct):
    state: State
    reason: str | None
    message: str
    has_run: bool
    is_whole: bool  # All that it replied has been read.
    goes_on: bool  # The task is back in line.
    next_attempt: int


class News(Mark):
    """More of a worker's replies, or its end."""

    data: bytes = b""
    seconds: float = 0  # For which it has run.
    time_limit: float | None = None
    ending: Ending | None = None


class Collected(Struct):
    news: list[News]
