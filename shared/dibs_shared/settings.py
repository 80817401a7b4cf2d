"""What an admin sets: queues, the scheduling policy, and what a node offers besides its hardware."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Struct, structs

from dibs_shared import options as kinds
from dibs_shared import spec
from dibs_shared.errors import BadInput
from dibs_shared.options import DURATION, FLAG, PRIORITY, WORD, Kind, Option, Options, or_none

ROOT, DEFAULT = "root", "default"

_WEIGHT = Kind(kinds.read_number, kinds.check_between(0.001, 1_000_000))
_AMOUNTS, _TIME = or_none(kinds.AMOUNTS), or_none(spec.TIME)
_USERS = or_none(Kind(kinds.read_several, kinds.check_each(str, 100_000), repeats=True))
_PLACEMENT = kinds.one_of("auto", "spread", "pack", "best-fit")
Amounts = dict[str, str] | None


class QueueSpec(Struct, omit_defaults=True):
    name: str
    parent: Annotated[str, Option(WORD, "QUEUE", "Only queues without children take jobs.")] = ROOT
    weight: Annotated[float, Option(_WEIGHT, "W", "Its share beside its siblings. Default 1.")] = 1
    priority: Annotated[int, Option(PRIORITY, "P", "Higher is served first.")] = 0
    cap: Annotated[Amounts, Option(_AMOUNTS, "cpus=8,gpus=2", "The most that it may hold.")] = None
    guarantee: Annotated[Amounts, Option(_AMOUNTS, "AMOUNTS", "Kept free for it, even when idle.")] = None
    deserved: Annotated[Amounts, Option(_AMOUNTS, "AMOUNTS", "Its due, in place of a weighted share.")] = None
    reclaimable: Annotated[bool, Option(FLAG, "", "Whether what it borrows may be taken back.")] = True
    users: Annotated[list[str] | None, Option(_USERS, "USER,@GROUP", "Who may submit. Default: anyone.")] = None
    max_priority: Annotated[int | None, Option(or_none(PRIORITY), "P", "The most that users may ask.")] = None
    max_time: Annotated[str | None, Option(_TIME, "TIME", "The longest time limit.")] = None
    max_job: Annotated[Amounts, Option(_AMOUNTS, "AMOUNTS", "The most for one task, or one gang.")] = None
    default_cpus: Annotated[float | None, Option(or_none(spec.CPUS), "N", "For jobs that give none.")] = None
    default_mem: Annotated[str | None, Option(or_none(spec.MEM), "SIZE", "For jobs that give none.")] = None
    default_time: Annotated[str | None, Option(_TIME, "TIME", "For jobs that give none.")] = None
    gpu_idle: Annotated[str | None, Option(_TIME, "TIME", "Stop tasks whose GPUs are idle this long.")] = None
    allow_protected: Annotated[bool, Option(FLAG, "", "Whether users may ask for --protected.")] = False
    closed: bool = False


class Policy(Struct, frozen=True):
    preset: Annotated[str, Option(kinds.one_of("default", "easy"), "NAME", "Sets all the others.")] = "default"
    placement: Annotated[str, Option(_PLACEMENT, "NAME", "auto keeps GPUs usable, and else spreads.")] = "auto"
    fair: Annotated[bool, Option(FLAG, "", "Order by shares; else first come, first served.")] = True
    short_first: Annotated[bool, Option(FLAG, "", "Within equal shares, short jobs go first.")] = True
    preempt: Annotated[bool, Option(FLAG, "", "Evict for priority.")] = True
    reclaim: Annotated[bool, Option(FLAG, "", "Evict for a queue's deserved amount.")] = True
    reserve: Annotated[bool, Option(FLAG, "", "Keep room for the first job that lacks it.")] = True
    lend: Annotated[str, Option(DURATION, "TIME", "Locked room is lent to limits up to this.")] = "30m"
    patience: Annotated[str, Option(DURATION, "TIME", "Then a job may pass its queue's due.")] = "1h"
    age: Annotated[str, Option(DURATION, "TIME", "Then a job goes to the front.")] = "3d"
    half_life: Annotated[str, Option(spec.TIME, "TIME", "Of past use.")] = "7d"
    carbon: Annotated[bool, Option(FLAG, "", "Plan for the least carbon; else the earliest finish.")] = True
    margin: Annotated[str, Option(DURATION, "TIME", "Kept before each deadline, for queueing.")] = "30m"
    stop_cost: Annotated[str, Option(DURATION, "TIME", "The work that suspending a job wastes.")] = "10m"


_PRESETS = {
    "default": Policy(),
    "easy": Policy("easy", fair=False, short_first=False, preempt=False, reclaim=False, lend="0s"),
}


class NodeSettings(Struct, omit_defaults=True):
    labels: dict[str, str] = {}
    taints: list[str] = []
    resources: dict[str, str] = {}
    drained: str | None = None  # The reason.
    is_blamed: bool = False  # It was drained for failed starts, not by an admin.


QUEUE_OPTIONS = Options(QueueSpec, "queue")
POLICY_OPTIONS = Options(Policy, "policy")


def changed_policy(policy: Policy, options: Mapping[str, Any]) -> Policy:
    try:
        fields = POLICY_OPTIONS.read_all({key.lower().replace("-", "_"): v for key, v in options.items()})
    except BadInput as error:
        raise BadInput(f"policy: {str(error).removeprefix('--')}") from None
    return structs.replace(_PRESETS[fields["preset"]] if "preset" in fields else policy, **fields)


class NodeChange(Struct):
    labels: Annotated[dict[str, str], Option(kinds.LABELS, "KEY=VALUE", "A label, for --on and --within.")]
    taint: Annotated[list[str], Option(kinds.WORDS, "KEY", "Keep off the jobs that do not --tolerate it.")]
    resource: Annotated[dict[str, str], Option(kinds.RESOURCES, "NAME=N", "Offer this many of a resource.")]
    remove: Annotated[list[str], Option(kinds.WORDS, "KEY", "Take away a label, taint or resource.")]


NODE_CHANGES = Options(NodeChange, "node")
