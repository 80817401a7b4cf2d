"""One HTML page that needs no other file, and no script."""

from html import escape

from dibs_coordinator.simulator import charts, tables
from dibs_coordinator.simulator.experiment import Outcome
from dibs_shared.text import printable

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff }
body { max-width: 1000px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin: 2em 0 0 }
p { color: #555; margin: .3em 0 } svg { width: 100% } div { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3em .6em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
tr > :first-child { text-align: left } th::first-letter { text-transform: uppercase }
"""
_SLOWDOWN = "Slowdown is the mean of each job's time from submission to end, over its run time or 10 s if that is more."
_SHARES = "The largest part of any one resource that each held. With several resources they can add up to over 100%."


def page(title: str, outcomes: list[Outcome]) -> str:
    runs = {outcome.summary.policy: outcome.course for outcome in outcomes if outcome.course}
    sections = [
        ("Utilisation and queue length", "What jobs had asked for, over what there was.", charts.use_over_time),
        ("Waits by job size", "From submission to first start. A gang counts whole.", charts.waits_by_size),
        ("Waits by user", "", charts.waits_by_user),
        ("Shares of users", _SHARES, charts.user_shares),
    ]
    if any(len(run.queue_shares) > 1 for run in runs.values()):
        sections.append(("Shares of queues", "", charts.queue_shares))
    if all(run.timeline for run in runs.values()):
        sections.append(("Timeline", "A bar for each task, of any size. Hatched ones were evicted.", charts.timeline))

    header, rows = tables.comparison([outcome.summary for outcome in outcomes])
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"{_element('title', f'dibs simulate: {title}')}<style>{_STYLE}</style>{_element('h1', title)}",
        *(_element("p", remark) for remark in tables.remarks(outcomes[0].summary)),
        f"<div><table>{_row('th', header)}{''.join(_row('td', row) for row in rows)}</table></div>",
        _element("p", _SLOWDOWN),
    ]
    for heading, caption, draw in sections:
        parts += _element("h2", heading), _element("p", caption), charts.as_svg(draw, runs)
    return "\n".join([*parts, "</html>\n"])


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(printable(text))}</{tag}>"


def _row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(_element(tag, cell) for cell in cells)}</tr>"
