"""Messages between the coordinator and an agent, as msgpack. docs/architecture.md tells the protocol.

A lease's id is never used again, so a lease and a position name one attempt at one task, and a report
that is repeated changes nothing. Reports are also the records of the journal.
"""

from typing import Literal

from msgspec import Raw, Struct

LINK_VERSION = 1
# A shepherd gives back what it has not started by then, so a lease never holds work up for longer.
LEASE_SECONDS = 0.3
# Below the ports that Linux hands out by itself.
GANG_PORTS = range(20_000, 32_000)

Cause = Literal["oom", "timeout", "disk", "start-failed", "node-lost", "gpu-idle", "evicted"]


class Message(Struct, tag=True, omit_defaults=True):
    pass


class Report(Struct, tag=True, array_like=True, gc=False):
    pass


class Started(Report, tag=1):
    lease: int
    position: int
    at: float  # On the node's monotonic clock.
    output_offset: int = 0  # Where this attempt begins in an --output file.


class Ended(Report, tag=2):
    lease: int
    position: int
    seconds: float
    status: int | None  # The exit code, or minus the signal.
    cause: Cause | None = None
    message: str = ""
    cpu_seconds: float | None = None
    peak_mem: int | None = None
    stdout_bytes: int | None = None  # None when that is not known.
    stderr_bytes: int | None = None


class Returned(Report, tag=3):
    """The lease's tasks from this position on have not started, and never will."""

    lease: int
    position: int


TaskReport = Started | Ended | Returned


class Gpu(Struct, frozen=True):
    uuid: str
    model: str = ""
    mem: int = 0
    numa: int = -1


class NumaNode(Struct, frozen=True):
    id: int  # As the kernel gives it; -1 for the CPUs that it puts in none.
    cores: tuple[tuple[int, ...], ...]  # Each core's threads.
    mem: int  # 0 where it has none, or that is not known.


class Hardware(Struct, frozen=True):
    """What a node offers to jobs."""

    cpus: tuple[int, ...]
    mem: int
    disk: int
    enforcement: str
    gpus: tuple[Gpu, ...] = ()
    numa: tuple[NumaNode, ...] = ()
    sockets: int = 1
    addresses: int = 0  # On its bridge.
    address: str = "127.0.0.1"  # Where tasks on other nodes reach this one.


class Greeting(Struct):
    """What the first message holds in every version of the link."""

    version: int


class GpuUsage(Struct, frozen=True):
    percent: int
    mem: int
    barred: str = ""  # Why it is not handed out.


class TaskUsage(Struct, frozen=True, array_like=True):
    millicpus: int
    mem: int
    disk: int = 0
    gpu_percent: int | None = None
    gpu_mem: int = 0


class Usage(Struct, frozen=True):
    """Figures are rounded, so that a steady node has nothing new to say."""

    mem_available: int
    disk_free: int
    disk_full: bool = False
    mem_short: bool = False
    ports: list[int] = []  # Some that are free, for gangs to meet at.
    cpu_percent: list[int] = []  # In the order of the hardware's CPUs.
    outside_millicpus: int = 0  # Used by processes that are not dibs's tasks.
    numa_used: dict[int, int] = {}
    gpus: dict[str, GpuUsage] = {}


class Measured(Message):
    """Only what has changed."""

    usage: Usage | None = None
    tasks: dict[int, TaskUsage] = {}  # By slot.
    hardware: Hardware | None = None


class Hello(Message):
    version: int
    name: str
    cluster: str | None  # The cluster that the journal belongs to, if any yet.
    journal: str
    boot: str
    hardware: Hardware
    usage: Usage


class Reports(Message):
    number: int
    clock: float | None  # The monotonic time now; None if the reports are from before a reboot.
    reports: list[TaskReport]


class Settled(Message):
    """Of the leases up to `last_lease`, all has been reported, and only those `running` go on."""

    last_lease: int
    slot: int | None = None  # None for the whole node.
    running: list[int] = []
    intact: bool = True  # False if reports may have been lost.


class Answer(Message):
    request: int
    data: list[bytes] = []
    error: str = ""


class Grew(Message):
    """A watched task has written more."""

    job: int


FromAgent = Hello | Reports | Settled | Measured | Answer | Grew


class Welcome(Message):
    cluster: str
    last_lease: int


class Refusal(Message):
    message: str
    final: bool = True


class Acknowledged(Message):
    number: int


class Limits(Struct, frozen=True, omit_defaults=True, gc=False):
    pinned: tuple[int, ...]  # Empty for a task on the shared CPUs.
    millicpus: int
    mem: int
    gpus: tuple[str, ...] = ()
    idle: bool = False  # Runs only when nothing else wants the CPU.
    numa: tuple[tuple[int, int], ...] = ()  # Whose memory it may use, with the bytes counted; none for any.
    disk: int = 0
    volumes: tuple[tuple[str, int], ...] = ()
    bridge: bool = False
    inside: int = 0  # For `dibs exec`: the slot whose task it joins.


class Rendezvous(Struct, frozen=True):
    address: str
    port: int
    hosts: str


class Lease(Struct, gc=False):
    id: int
    job: int
    first: int
    stop: int
    attempt: int
    spec: Raw  # A JobSpec.
    environment: int
    lines: list[str]
    rendezvous: Rendezvous | None = None
    local_rank: int = 0


class Bind(Message):
    """Run these tasks one after another, behind any that the slot already has."""

    slot: int
    limits: Limits
    leases: list[Lease]
    environments: dict[int, Raw]


class Recall(Message):
    """Give back what has not started."""

    slot: int


class Evict(Message):
    slot: int
    lease: int
    position: int
    reason: Literal["cancelled", "requeued", "evicted", "gpu-idle", "oom"]
    message: str = ""


class Piece(Struct, array_like=True):
    job: int
    position: int
    attempt: int
    stderr: bool
    path: str | None  # The --output file, if there is one.
    offset: int
    length: int


class Watch(Message):
    """Send `Grew` once the running task has written more than `seen` bytes."""

    slot: int
    job: int
    seen: int


class Read(Message):
    request: int
    pieces: list[Piece]


class Feed(Message):
    """Standard input. It is answered once the task has been given all of it."""

    request: int
    slot: int
    lease: int
    offset: int
    data: bytes
    window: tuple[int, int] | None = None


class DeleteVolume(Message):
    request: int
    name: str


FromCoordinator = Welcome | Refusal | Acknowledged | Bind | Recall | Evict | Watch | Read | Feed | DeleteVolume
