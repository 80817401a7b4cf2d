"""Where things are in an agent's folder.

identity.json               the node's name, and whose journal this is
shepherds/NAME/birth.json   written before the shepherd or its cgroups exist
shepherds/NAME/socket
shepherds/NAME/0, 1, ...    the segments of its journal
logs/THOUSAND/JOB.POSITION.ATTEMPT[.err|.replies]
"""

from msgspec import Struct

from dibs_agent.cells import AnyCell

JOURNAL_VERSION = 1
# Kept free for the journal and the store: a noisy task is stopped, and new work refused, below this.
DISK_RESERVE = 32 << 20


class Birth(Struct):
    version: int
    boot: str
    cell: AnyCell


def log_path(root: str, job: int, position: int, attempt: int, stderr: bool) -> str:
    return f"{root}/logs/{job // 1000}/{job}.{position}.{attempt}{'.err' * stderr}"


def replies_path(root: str, job: int, position: int, attempt: int) -> str:
    return f"{log_path(root, job, position, attempt, False)}.replies"
