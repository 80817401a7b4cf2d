"""What a job takes from the process that submits it."""

import os

from dibs_shared.errors import BadInput
from dibs_shared.text import to_wire

_SET_BY_DIBS = (
    "DIBS_JOB_ID",
    "DIBS_INDEX",
    "DIBS_LINE",
    "DIBS_ATTEMPT",
    "DIBS_NODE",
    "DIBS_CPUS",
    "DIBS_CELL",
)


def environment() -> dict[str, str]:
    variables = dict(os.environ)
    if not "".join((*variables, *variables.values())).isascii():
        variables = {to_wire(name): to_wire(value) for name, value in variables.items()}
    if variables.pop("DIBS_THREADS", None) == variables.get("OMP_NUM_THREADS", ""):
        del variables["OMP_NUM_THREADS"]
    for name in ("", "DIBS_TOKEN", *_SET_BY_DIBS):
        variables.pop(name, None)
    return variables


def working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise BadInput("The current folder has been deleted. Change to another, or give --cwd.") from None


def umask() -> int:
    # os.umask() can read it only by changing it, which other threads would feel.
    with open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(256).partition(b"Umask:")[2].split()[0], 8)
