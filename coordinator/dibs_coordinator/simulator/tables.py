"""Summaries in words, for the terminal and for the report."""

from dibs_shared.scenario import Summary
from dibs_shared.units import format_duration, format_grams


def figures(summary: Summary) -> dict[str, str]:
    return {
        "finished": f"{summary.finished:,} of {summary.jobs:,}",
        "makespan": format_duration(summary.makespan_s),
        "mean wait": format_duration(summary.mean_wait_s),
        "longest wait": format_duration(summary.max_wait_s),
        "slowdown": f"{summary.mean_bounded_slowdown:.2f}",
        "CPUs in use": f"{summary.utilization:.1%}",
        "GPUs in use": f"{summary.gpu_utilization:.1%}" if summary.gpu_utilization else "",
        "evictions": f"{summary.evictions:,}",
        "suspensions": f"{summary.suspensions:,}" if summary.suspensions else "",
        "deadlines met": f"{summary.deadlines - len(summary.late):,} of {summary.deadlines:,}"
        * bool(summary.deadlines),
        "est. energy": "" if summary.kwh is None else f"{summary.kwh:,.1f} kWh",
        "est. carbon": "" if summary.grams is None else format_grams(summary.grams),
    }


def comparison(summaries: list[Summary]) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each."""
    rows = [{"policy": summary.policy} | figures(summary) for summary in summaries]
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    return header, [[row[name] for name in header] for row in rows]


def remarks(summary: Summary) -> list[str]:
    """On the input, so they hold for every policy."""
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in summary.dropped_for.items())
    return [*summary.notes, *[f"Dropped {summary.dropped:,} of the jobs: {reasons}."] * bool(reasons)]
