"""The options of the two services. Each is a flag of its command, and a key of its configuration file."""

import re
from typing import Annotated

from msgspec import Struct

from dibs_shared import options as kinds
from dibs_shared.errors import BadInput
from dibs_shared.indices import parse_array
from dibs_shared.options import FLAG, Kind, Option, Options, or_none
from dibs_shared.units import parse_duration


def check_node_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.ASCII):
        raise BadInput(f"{name[:70]!r} will not do as a node's name. Use up to 63 letters, digits and . _ -")


def check_user_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.@$\\-]{0,127}", name):
        raise BadInput(f"{name[:70]!r} will not do as a user's name. Give the name that `id -un` prints.")


def split_address(text: str) -> tuple[str, int | None]:
    """The host, and the port if one is given."""
    match = re.fullmatch(r"(?:([\w.-]{1,253})|\[([0-9a-fA-F:.]{2,45})\])(?::(\d{1,5}))?", text, re.ASCII)
    if not match or not 0 < int(match[3] or 1) < 1 << 16:
        raise BadInput(f"{text[:70]!r} is not an address. Write it like head, 10.0.0.1:7464 or [::1]:7464.")
    return match[1] or match[2], int(match[3]) if match[3] else None


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _check_pool(text: str) -> None:
    import ipaddress

    try:
        if not 22 <= ipaddress.IPv4Network(text).prefixlen <= 30:
            raise ValueError("a bridge takes a prefix of 22 to 30 bits")
    except ValueError as error:
        raise BadInput(f"{error}. Write it like 10.77.0.0/24.") from None


def _check_absolute(path: str) -> None:
    if not path.startswith("/"):
        raise BadInput(f"{path[:70]!r} is relative. Give a path that begins with /.")


def _check_second_or_more(text: str) -> None:
    if parse_duration(text) < 1:
        raise BadInput(f"{text} is too short. Give 1s or more, or none for no limit.")


_CPU_LIST, _POOL = Kind(kinds.read_text, parse_array), Kind(kinds.read_text, _check_pool)
_COUNT, _NAME = Kind(kinds.read_count, int), Kind(kinds.read_text, check_node_name)
_ADDRESS, _PATH = or_none(Kind(kinds.read_text, split_address)), Kind(kinds.read_text, _check_absolute)
_TIME = or_none(Kind(kinds.read_duration, _check_second_or_more))
_USERS = Kind(kinds.read_several, kinds.check_each(lambda name: check_user_name(name.removeprefix("@"))), repeats=True)


class AgentSettings(Struct):
    cpus: Annotated[str | None, Option(_CPU_LIST, "LIST", "Offer only these, such as 4-15.")] = None
    keep_cpus: Annotated[int, Option(_COUNT, "N", "Keep this many CPUs back for the system.")] = 0
    keep_mem: Annotated[str, Option(kinds.SIZE, "SIZE", "Keep this much memory back.")] = "0"
    bridge: Annotated[str | None, Option(_POOL, "CIDR", "Addresses for --network bridge. Needs root.")] = None

    name: Annotated[str | None, Option(_NAME, "NAME", "The node's name. Default: the host's.")] = None
    folder: Annotated[str | None, Option(_PATH, "DIR", "For its journal, output, scratch and volumes.")] = None
    address: Annotated[str | None, Option(_ADDRESS, "HOST", "Where a gang's other ranks reach it.")] = None
    tasks_unit: Annotated[str | None, Option(kinds.WORD, "UNIT", "The systemd unit that holds its tasks.")] = None


class CoordinatorSettings(Struct):
    listen: Annotated[str | None, Option(_ADDRESS, "HOST[:PORT]", "Serve other machines here, over TLS.")] = None
    address: Annotated[str | None, Option(_ADDRESS, "HOST[:PORT]", "Where they reach it, for tokens.")] = None
    node_timeout: Annotated[str | None, Option(_TIME, "TIME", "Then a silent node's tasks are retried.")] = "10m"
    keep_history: Annotated[str | None, Option(_TIME, "TIME", "Erase jobs this long after their end.")] = None
    keep_logs: Annotated[str | None, Option(_TIME, "TIME", "Erase output this long after its task.")] = None

    socket: Annotated[str | None, Option(_PATH, "PATH", "Let every user of this machine in, here.")] = None
    admins: Annotated[list[str], Option(_USERS, "USER,@GROUP", "Besides root and the cluster's owner.")] = []
    allow_root: Annotated[bool, Option(FLAG, "", "Let root's jobs run.")] = False
    max_jobs: Annotated[int | None, Option(or_none(_COUNT), "N", "Unfinished jobs of one user. Default 1000000.")] = (
        1_000_000
    )
    ray_address: Annotated[str | None, Option(_ADDRESS, "HOST:PORT", "Use this Ray, not a private one.")] = None
    gateways: Annotated[int, Option(_COUNT, "N", "On that Ray's other machines, at most. Default 8.")] = 8
    seed: Annotated[int, Option(Kind(kinds.read_integer, int), "N", "For breaking ties between nodes.")] = 0

    @property
    def output_kept(self) -> str | None:
        """The output of a job that has been erased could not be read."""
        return self.keep_logs or self.keep_history


AGENT_OPTIONS = Options(AgentSettings, "agent")
COORDINATOR_OPTIONS = Options(CoordinatorSettings, "coordinator")
# Those that `dibs up` takes.
OFFER_OPTIONS = ("cpus", "keep_cpus", "keep_mem", "bridge")
PERSONAL_OPTIONS = ("listen", "address", "node_timeout", "keep_history", "keep_logs")
