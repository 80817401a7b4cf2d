"""What a job takes from the process that submits it."""

import os
import posix

from dibs_shared.errors import BadInput
from dibs_shared.text import to_wire

_SET_BY_DIBS = ("DIBS_JOB_ID", "DIBS_INDEX", "DIBS_LINE", "DIBS_ATTEMPT", "DIBS_NODE", "DIBS_CPUS")


SET_FOR_GANGS = ("DIBS_RANK", "RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_last: tuple[dict[bytes, bytes], dict[str, str]] = ({}, {})


def environment() -> dict[str, str]:
    """Reading os.environ is most of a submission's cost, so it is read only when its bytes have changed."""
    global _last
    if posix.environ != _last[0]:
        _last = dict(posix.environ), _capture()
    return _last[1]


def _capture() -> dict[str, str]:
    variables = dict(os.environ)
    if not "".join((*variables, *variables.values())).isascii():
        variables = {to_wire(name): to_wire(value) for name, value in variables.items()}
    if variables.pop("DIBS_THREADS", None) == variables.get("OMP_NUM_THREADS", ""):
        del variables["OMP_NUM_THREADS"]
    scratch = os.path.dirname(variables.get("DIBS_STOP_FILE", "")).rpartition("/dibs-")[2]
    if scratch and variables.get("TMPDIR", "").endswith(f"/scratch/{scratch}"):
        del variables["TMPDIR"]
    volumes = [name for name in variables if name.startswith("DIBS_VOLUME_")]
    for name in (
        "",
        "DIBS_TOKEN",
        "DIBS_ADDRESS",
        *volumes,
        "DIBS_STOP_FILE",
        "DIBS_LOCK_FILE",
        *("DIBS_WORLD_SIZE", "DIBS_HOSTS"),  # A gang's script has these even where it has no rank.
        *_SET_BY_DIBS,
        *SET_FOR_GANGS * ("DIBS_RANK" in variables),
    ):
        variables.pop(name, None)
    return variables


def working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise BadInput("The current folder has been deleted. Change to another, or give --cwd.") from None


def umask() -> int:
    # os.umask() can read it only by changing it, which other threads would feel.
    status = os.open("/proc/self/status", os.O_RDONLY)
    try:
        return int(os.read(status, 256).partition(b"Umask:")[2].split()[0], 8)
    finally:
        os.close(status)
