"""Finds the biggest waste. CPUs, memory and GPUs are weighed against each other by their watts."""

from collections.abc import Iterator
from datetime import date
from heapq import nlargest
from typing import Any, Literal

from dibs_coordinator.service.coordinator import Coordinator
from dibs_coordinator.service.tally import Sums
from dibs_shared.carbon import Power
from dibs_shared.units import count_of, format_duration, format_figure, format_size
from dibs_shared.usage import Waste

_SHOWN = 3
_LEAST_SHARE = 0.2  # Some slack is prudent.
_LEAST_HOURS = 1 / 3600
_WATTS = Power()
_WORST = (
    "SELECT job, name, asked, used FROM worst_tasks WHERE (user, queue, kind) = (?, ?, ?) AND day BETWEEN ? AND ? "
    "ORDER BY weight DESC LIMIT 1"
)
_UNITS = {"cpus": "CPU-{}", "mem": "GiB-{} of memory", "gpus": "GPU-{}"}
Kind = Literal["cpus", "mem", "gpus", "failed"]


def biggest(coordinator: Coordinator, shares: dict[tuple[Any, ...], Sums], since: date, until: date) -> list[Waste]:
    found = ((*one, user, queue, sums) for (_, user, queue), sums in shares.items() for one in _wastes(sums))
    found = (one for one in found if one[2] >= _LEAST_HOURS)
    wastes = []
    for _, kind, hours, share, user, queue, sums in nlargest(_SHOWN, found, key=lambda one: one[0]):
        worst = coordinator.store.db.execute(_WORST, (user, queue, kind, str(since), str(until))).fetchone()
        text = f"{user}, in queue {queue}, {_summary(kind, hours, share, sums)}."
        text += f" The worst, job {worst[0]} ({worst[1]}), {_example(kind, *worst[2:])}" if worst else ""
        wastes.append(Waste(user, queue, kind, hours, share, worst and worst[0], text))
    return wastes


def _wastes(sums: Sums) -> Iterator[tuple[float, Kind, float, float]]:
    """Each with its weight, its hours and its share."""
    unused: tuple[tuple[Kind, float, float, float], ...] = (
        ("cpus", _WATTS.cpu_watts, sums.cpus_measured, sums.cpus_busy),
        ("mem", _WATTS.mem_watts, sums.mem_measured, sums.mem_busy),
        ("gpus", _WATTS.gpu_watts, sums.gpus_measured, sums.gpus_busy),
    )
    for kind, watts, measured, busy in unused:
        if (idle := measured - busy) > _LEAST_SHARE * measured:
            yield watts * idle, kind, idle, idle / measured
    if failed := _WATTS.cpu_watts * sums.cpus_failed + _WATTS.gpu_watts * sums.gpus_failed:
        whole = _WATTS.cpu_watts * sums.cpus + _WATTS.gpu_watts * sums.gpus
        yield failed, "failed", sums.cpus_failed + sums.gpus_failed, failed / whole


def _amount(resource: str, hours: float) -> str:
    unit, per_hour = ("hours", 1) if hours >= 0.1 else ("seconds", 3600)
    return f"{format_figure(hours * per_hour)} {_UNITS[resource].format(unit)}"


def _summary(kind: Kind, hours: float, share: float, sums: Sums) -> str:
    if kind != "failed":
        return f"left {_amount(kind, hours)} unused: {share:.0%} of what they reserved"
    spent = {"cpus": sums.cpus_failed, "gpus": sums.gpus_failed}
    amounts = " and ".join(_amount(name, amount) for name, amount in spent.items() if amount)
    return f"spent {amounts} on tasks that failed: {share:.0%} of their use"


def _example(kind: Kind, asked: float, used: float) -> str:
    if kind == "failed":
        return f"failed after {format_duration(asked)}."
    if kind == "mem":
        return f"reserved {format_size(asked)} and used {format_size(used)}. Lower --mem."
    noun, fix = ("CPU", "Lower --cpus.") if kind == "cpus" else ("GPU", "Lower --gpus; it takes fractions too.")
    return f"asked for {count_of(asked, noun)} and kept {used:.1f} busy. {fix}"
