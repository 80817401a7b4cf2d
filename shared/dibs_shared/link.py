"""Messages between the coordinator and an agent, as msgpack. docs/architecture.md tells the protocol.

A lease's id is never used again, so a lease and a position name one attempt at one task, and a report
that is repeated changes nothing. Reports are also the records of the journal.
"""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

LINK_VERSION = 4
MAX_MESSAGE_BYTES = 32 << 20
# A shepherd gives back what it has not started by then, so a lease never holds work up for longer.
LEASE_SECONDS = 0.3
# Below the ports that Linux hands out by itself.
GANG_PORTS = range(20_000, 32_000)
USAGE_SECONDS = 3
REPLIES_HANDLE = 3  # An Executor's worker reads its calls from standard input, and replies here.

# What an agent says is bounded, so that nothing it says can overflow the core's columns or the store's.
Id = Annotated[int, Meta(ge=0, le=1 << 62)]
Amount = Annotated[int, Meta(ge=0, le=1 << 60)]
Small = Annotated[int, Meta(ge=-(1 << 31), le=1 << 31)]
Seconds = Annotated[float, Meta(ge=0, le=1e12)]
Word = Annotated[str, Meta(max_length=300)]
Sentence = Annotated[str, Meta(max_length=1 << 14)]
Cpus = Annotated[tuple[Annotated[int, Meta(ge=0, lt=1 << 16)], ...], Meta(max_length=1 << 13)]

Cause = Literal["oom", "timeout", "disk", "start-failed", "node-lost", "gpu-idle", "evicted"]


class Message(Struct, tag=True, omit_defaults=True):
    pass


class Report(Struct, tag=True, array_like=True, gc=False):
    pass


class Started(Report, tag=1):
    lease: Id
    position: Id
    at: Seconds  # On the node's monotonic clock.
    output_offset: Amount = 0  # Where this attempt begins in an --output file.


class Ended(Report, tag=2):
    lease: Id
    position: Id
    seconds: Seconds
    status: Small | None  # The exit code, or minus the signal.
    cause: Cause | None = None
    message: Sentence = ""
    cpu_seconds: Seconds | None = None
    peak_mem: Amount | None = None
    stdout_bytes: Amount | None = None  # None when that is not known.
    stderr_bytes: Amount | None = None
    nodes_fault: bool = False  # The start failed for a reason that has nothing to do with the job.


class Returned(Report, tag=3):
    """The lease's tasks from this position on have not started, and never will."""

    lease: Id
    position: Id


TaskReport = Started | Ended | Returned


class Gpu(Struct, frozen=True):
    uuid: Word
    model: Word = ""
    mem: Amount = 0
    numa: Small = -1


class NumaNode(Struct, frozen=True):
    id: Small  # As the kernel gives it; -1 for the CPUs that it puts in none.
    cores: tuple[Cpus, ...]  # Each core's threads.
    mem: Amount  # 0 where it has none, or that is not known.


class Hardware(Struct, frozen=True):
    """What a node offers to jobs."""

    cpus: Cpus
    mem: Amount
    disk: Amount
    enforcement: Word
    gpus: Annotated[tuple[Gpu, ...], Meta(max_length=1024)] = ()
    numa: Annotated[tuple[NumaNode, ...], Meta(max_length=256)] = ()
    sockets: Small = 1
    addresses: Annotated[int, Meta(ge=0, le=1 << 16)] = 0  # On its bridge.
    address: Word = "127.0.0.1"  # Where tasks on other nodes reach this one. Empty: where it connects from.
    serves_anyone: bool = False  # Its agent is root. Any other runs only the tasks of the cluster's owner.


class Limits(Struct, frozen=True, omit_defaults=True, gc=False):
    pinned: Cpus  # Empty for a task on the shared CPUs.
    millicpus: Small
    mem: Amount
    gpus: tuple[Word, ...] = ()
    idle: bool = False  # Runs only when nothing else wants the CPU.
    numa: tuple[tuple[Small, Amount], ...] = ()  # Whose memory it may use, with the bytes counted; none for any.
    disk: Amount = 0
    volumes: tuple[tuple[Word, Amount], ...] = ()
    bridge: bool = False
    inside: Id = 0  # For `dibs exec`: the slot whose task it joins.


class Greeting(Struct):
    """What the first message holds in every version of the link."""

    version: int


class GpuUsage(Struct, frozen=True):
    percent: Small
    mem: Amount
    barred: Sentence = ""  # Why it is not handed out.


class TaskUsage(Struct, frozen=True, array_like=True, gc=False):
    millicpus: Small
    mem: Amount
    disk: Amount = 0
    gpu_percent: Small | None = None
    gpu_mem: Amount = 0


class Usage(Struct, frozen=True, gc=False):
    """Figures are rounded, so that a steady node has nothing new to say."""

    mem_available: Amount
    disk_free: Amount
    disk_full: bool = False
    mem_short: bool = False
    ports: tuple[Small, ...] = ()  # Some that are free, for gangs to meet at.
    cpu_percent: tuple[Small, ...] = ()  # In the order of the hardware's CPUs.
    outside_millicpus: Small = 0  # Used by processes that are not dibs's tasks.
    numa_used: dict[Small, Amount] = {}
    gpus: dict[Word, GpuUsage] = {}


class Measured(Message):
    """Only what has changed."""

    usage: Usage | None = None
    tasks: dict[Id, TaskUsage] = {}  # By slot.
    hardware: Hardware | None = None


class Hello(Message):
    version: int
    name: Word
    cluster: Word | None  # The cluster that the journal belongs to, if any yet.
    journal: Word
    boot: Word
    hardware: Hardware
    usage: Usage
    running: list[Id] = []  # Leases.
    release: Word | None = None  # Of dibs.


class Reports(Message):
    number: Id
    clock: Seconds | None  # The monotonic time now; None if the reports are from before a reboot.
    reports: list[TaskReport]


class Stray(Struct, frozen=True):
    """A running task, as told to a coordinator that has no lease for it."""

    slot: Id
    lease: Id
    job: Id
    position: Id
    attempt: Id
    user: Word
    seconds: Seconds
    limits: Limits


class Settled(Message):
    """Of the leases up to `last_lease`, all has been reported, and only those `running` go on."""

    last_lease: Id
    slot: Id | None = None  # None for the whole node.
    running: list[Id] = []
    intact: bool = True  # False if reports may have been lost.
    strays: Annotated[list[Stray], Meta(max_length=1 << 14)] = []
    problem: Sentence = ""  # Why the slot got no shepherd.


class Answer(Message):
    request: Id
    data: list[bytes] = []
    error: Sentence = ""


class Grew(Message):
    """A watched task has written more."""

    job: Id


FromAgent = Hello | Reports | Settled | Measured | Answer | Grew


class Door(Struct, frozen=True):
    """Where agents can connect, over TLS."""

    address: Word
    fingerprint: Annotated[bytes, Meta(min_length=32, max_length=32)]  # The SHA-256 of its certificate.


class Terms(Message):
    """Sent with the welcome, and again when they change."""

    usage_seconds: float = USAGE_SECONDS
    keep_logs_seconds: float | None = None
    gateways: list[Door] = []


class Welcome(Message):
    cluster: str
    last_lease: int
    terms: Terms
    strays: list[int] = []  # Those of the hello's leases that the coordinator does not have.


class Refusal(Message):
    message: str
    final: bool = True


class Acknowledged(Message):
    number: int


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
    user: str = ""
    may_be_root: bool = False


class Recall(Message):
    """Give back what has not started."""

    slot: int


class Evict(Message):
    slot: int
    lease: int
    position: int
    reason: Literal["cancelled", "requeued", "evicted", "gpu-idle", "oom"]
    message: str = ""
    kill: bool = False  # With no grace, as another attempt may be running already.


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
    user: str  # An --output file is read with their rights.


class Feed(Message):
    """Standard input. It is answered once the task has been given all of it."""

    request: int
    slot: int
    lease: int
    offset: int
    data: bytes
    window: tuple[int, int] | None = None


class Collect(Message):
    """The replies of an Executor's worker from this offset on. While it runs, the answer waits until there are some."""

    request: int
    job: int
    position: int
    attempt: int
    offset: int
    length: int
    slot: int | None = None  # None once it has ended.
    lease: int = 0


class DeleteVolume(Message):
    request: int
    name: str
    user: str


class Signal(Message):
    request: int
    slot: int
    lease: int
    position: int
    number: int
    to: str  # As in a job's notice.


Question = Read | Feed | Collect | DeleteVolume | Signal
FromCoordinator = Welcome | Terms | Refusal | Acknowledged | Bind | Recall | Evict | Watch | Question
