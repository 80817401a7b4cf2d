"""What the core asks its caller to do: first save the changes, then send the commands."""

from dibs_coordinator.core.model import Ask, Attempt, Finished, Job, Node, PastUse, Slot, Span, Volume
from dibs_shared.link import Evict, Recall
from dibs_shared.settings import Policy, QueueSpec


class Effects:
    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}
        self.spans: dict[int, Span | None] = {}  # None for one that is gone.
        self.slots: dict[int, Slot | None] = {}
        self.nodes: dict[str, Node | None] = {}
        self.queues: dict[str, QueueSpec | None] = {}
        self.volumes: dict[str, Volume | None] = {}
        self.past_use: list[PastUse] = []
        self.policy: Policy | None = None
        self.attempts: list[Attempt] = []
        self.asks: list[Ask] = []  # What each of those attempts held.
        self.never_ran: list[Finished] = []
        self.regrouped: dict[int, int] = {}  # Gangs that start again, and with which attempt.

        self.won: set[int] = set()  # Slots that others are evicted for, which no claim may then undo.
        self.binds: dict[int, tuple[Slot, list[Span]]] = {}
        self.commands: list[tuple[str, Recall | Evict]] = []
