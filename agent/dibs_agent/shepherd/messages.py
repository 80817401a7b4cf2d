"""What the agent and a shepherd say to each other, besides the link's commands, which are passed on.

Shepherds outlive an upgrade of the agent, so these change only with `JOURNAL_VERSION`.
"""

from dibs_shared import link


class Sync(link.Message):
    """Give back what has not started, then send a status that carries this number."""

    number: int


class Retire(link.Message):
    """Exit, once there is nothing to run."""


class Status(link.Message):
    """The journal has grown to here."""

    pid: int
    segment: int
    offset: int
    synced: int
    last_lease: int
    slot: int | None  # None when there is nothing to run.
    limits: link.Limits | None
    reusable: bool
    running: tuple[int, int] | None = None  # A lease and a position.
    disk: int = 0
    job: int = 0  # These four are the running task's.
    attempt: int = 0
    user: str = ""
    started_at: float = 0


ToShepherd = link.Bind | link.Recall | link.Evict | link.Watch | link.Feed | link.Collect | Sync | Retire
FromShepherd = Status | link.Answer | link.Grew
