"""A report's pictures. Each function draws one, for the runs that are compared."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from dibs_coordinator.simulator.course import PERIODS, Bar, Course
from dibs_shared.text import printable
from dibs_shared.units import count_of

Runs = dict[str, Course]

_WIDTH = 10
_USERS_SHOWN = 12
_HOLDERS_NAMED = 7
_OTHERS = "#cfcfcf"
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dibs",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def as_svg(draw: Callable[[Runs], Figure], runs: Runs) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # The browser has more glyphs.
        draw(runs).savefig(text := io.StringIO(), format="svg")
    svg = re.sub(r"<metadata>.*?</metadata>", "", text.getvalue(), count=1, flags=re.DOTALL)
    view_box = re.search(r'viewBox="[^"]*"', svg)
    assert view_box
    return f'<svg role="img" {view_box[0]}>{svg[svg.index(">", view_box.end()) + 1 :]}'


def use_over_time(runs: Runs) -> Figure:
    series = {"cpus": "CPUs in use", "gpus": "GPUs in use", "waiting": "Jobs waiting"}
    if not any(any(run.gpus) for run in runs.values()):
        del series["gpus"]
    figure, panels = _panels([2] * len(series))
    for axes, (field, title) in zip(panels, series.items(), strict=True):
        for number, run in enumerate(runs.values()):
            axes.stairs(getattr(run, field), _edges(run, runs), baseline=None, color=_colour(number), linewidth=1.2)
        axes.set_title(title)
        axes.set_ylim(0, None if field == "waiting" else 1.03)
        if field != "waiting":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    _label_time(panels[-1], runs)
    _name_runs(figure, runs)
    return figure


def waits_by_size(runs: Runs) -> Figure:
    sizes = sorted({size for run in runs.values() for size in run.wait_by_size})
    names = [f"{size // 2 + 1}-{size}" if size > 2 else str(size) for size in sizes]
    waits = [[run.wait_by_size.get(size, 0) for size in sizes] for run in runs.values()]
    return _wait_bars(runs, names, waits, "CPUs that a job asks for")


def waits_by_user(runs: Runs) -> Figure:
    jobs = next(iter(runs.values())).jobs_by_user
    users = [user for user, _ in jobs.most_common(_USERS_SHOWN)]
    waits = [[run.wait_by_user.get(user, 0) for user in users] for run in runs.values()]
    title = f"The {len(users)} users with the most jobs, of {len(jobs):,}" if len(jobs) > len(users) else "User"
    return _wait_bars(runs, [f"{_short(user, 10)}\n{count_of(jobs[user], 'job')}" for user in users], waits, title)


def user_shares(runs: Runs) -> Figure:
    return _shares(runs, [run.user_shares for run in runs.values()])


def queue_shares(runs: Runs) -> Figure:
    return _shares(runs, [run.queue_shares for run in runs.values()])


def timeline(runs: Runs) -> Figure:
    rows = [_rows(run.timeline) for run in runs.values()]
    figure, panels = _panels([0.7 + 0.17 * len(one) for one in rows])
    colours, (_, unit) = _colours([run.user_shares for run in runs.values()]), _time_unit(runs)
    longest = max(run.ended - run.began for run in runs.values())
    for axes, (policy, run), own in zip(panels, runs.items(), rows, strict=True):
        firsts: dict[str, int] = {}
        for height, row in enumerate(own):
            firsts.setdefault(row[0].node, height)
            for bar in row:
                left, seconds = (bar.started_at - run.began) / unit, bar.ended_at - bar.started_at
                fill, hatch = colours.get(bar.user, _OTHERS), "////" * bar.is_evicted
                axes.barh(height, seconds / unit, 0.9, left, color=fill, alpha=0.6, edgecolor="white", hatch=hatch)
                if (letters := int(150 * seconds / longest)) >= min(5, len(bar.job)):
                    axes.text(
                        left + seconds / unit / 2, height, _short(bar.job, letters), size=7, ha="center", va="center"
                    )
        for height in list(firsts.values())[1:]:
            axes.axhline(height - 0.5, color="#888", linewidth=0.5)
        axes.set_yticks(list(firsts.values()), [_short(node, 20) for node in firsts])
        axes.set(title=policy if len(runs) > 1 else "", ylim=(len(own) - 0.4, -0.6))
    _label_time(panels[-1], runs)
    _legend(figure, colours)
    return figure


def _rows(bars: list[Bar]) -> list[list[Bar]]:
    """As few rows for each node as keep its bars apart."""
    rows: list[list[Bar]] = []
    for bar in sorted(bars, key=lambda bar: (len(bar.node), bar.node)):
        row = next((row for row in rows if row[-1].node == bar.node and row[-1].ended_at <= bar.started_at), None)
        if row is None:
            rows.append(row := [])
        row.append(bar)
    return rows


def _shares(runs: Runs, shares: list[dict[str, list[float]]]) -> Figure:
    figure, panels = _panels([2.2] * len(runs))
    colours = _colours(shares)
    has_others = any(len(held.keys() - colours) for held in shares)
    for axes, (policy, run), held in zip(panels, runs.items(), shares, strict=True):
        layers = [held.get(name, [0.0] * PERIODS) for name in colours]
        layers.append([sum(held[name][period] for name in held if name not in colours) for period in range(PERIODS)])
        closed = [[*layer, layer[-1]] for layer in layers]
        axes.stackplot(_edges(run, runs), *closed, colors=[*colours.values(), _OTHERS], step="post", linewidth=0)
        axes.set_title(policy if len(runs) > 1 else "")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    _label_time(panels[-1], runs)
    _legend(figure, colours | ({"all others": _OTHERS} if has_others else {}))
    return figure


def _wait_bars(runs: Runs, names: list[str], waits: list[list[float]], title: str) -> Figure:
    figure, (axes,) = _panels([3])
    word, unit = _unit_for(max((wait for run in waits for wait in run), default=0))
    width = 0.8 / len(runs)
    for number, run in enumerate(waits):
        places = [place - 0.4 + (number + 0.5) * width for place in range(len(names))]
        axes.bar(places, [wait / unit for wait in run], width, color=_colour(number))
    axes.set_xticks(range(len(names)), names, size=7.5)
    axes.set(xlabel=title, title=f"Mean wait, in {word}", xlim=(-0.6, max(len(names), 6) - 0.4), ylim=(0, None))
    _name_runs(figure, runs)
    return figure


def _panels(heights: Sequence[float]) -> tuple[Figure, list[Axes]]:
    figure = Figure((_WIDTH, sum(heights) + 0.4))
    return figure, list(figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights).flat)


def _colours(shares: list[dict[str, list[float]]]) -> dict[str, str]:
    """For those that held the most."""
    totals = sum((Counter({name: sum(parts) for name, parts in held.items()}) for held in shares), Counter[str]())
    return {name: _colour(number) for number, (name, _) in enumerate(totals.most_common(_HOLDERS_NAMED))}


def _colour(number: int) -> str:
    """The strong colours, then their pale twins."""
    return to_hex(matplotlib.colormaps["tab20"](2 * number % 20 + number // 10 % 2))


def _name_runs(figure: Figure, runs: Runs) -> None:
    if len(runs) > 1:
        _legend(figure, {policy: _colour(number) for number, policy in enumerate(runs)}, 60)


def _legend(figure: Figure, colours: dict[str, str], letters: int = 20) -> None:
    if colours:
        handles, names = [Patch(color=colour) for colour in colours.values()], [_short(n, letters) for n in colours]
        columns = 150 // (8 + max(map(len, names)))
        figure.legend(handles, names, loc="outside upper right", ncols=columns)


def _unit_for(seconds: float) -> tuple[str, int]:
    return next(((word, unit) for word, unit in _UNITS.items() if seconds >= 3 * unit), ("seconds", 1))


def _time_unit(runs: Runs) -> tuple[str, int]:
    return _unit_for(max(run.ended - run.began for run in runs.values()))


def _edges(run: Course, runs: Runs) -> list[float]:
    length = (run.ended - run.began) / _time_unit(runs)[1]
    return [length * period / PERIODS for period in range(PERIODS + 1)]


def _label_time(axes: Axes, runs: Runs) -> None:
    end = max(_edges(run, runs)[-1] for run in runs.values())
    axes.set(xlabel=f"{_time_unit(runs)[0].capitalize()} from the first submission", xlim=(0, end))


def _short(text: str, letters: int) -> str:
    text = printable(text)
    return text if len(text) <= letters else text[: letters - 1] + "…"
