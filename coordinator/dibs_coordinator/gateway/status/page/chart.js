// Plots over time. The drawing stretches to its box, and its labels are ordinary text, so nothing is measured.

import { h } from "./dom.js";
import { moment, now } from "./format.js";
import { key, share } from "./parts.js";

const WIDTH = 1000;
const HEIGHT = 100;
// A longer pause between points is drawn as a gap: the coordinator was down, or the job was not running.
const GAP_SECONDS = 60;
let pointedAt = null; // A moment. All charts show it together.

function point(at) {
  pointedAt = at;
  dispatchEvent(new Event("redraw"));
}

/** Runs of [time, value] with no gap inside. */
function stretches({ times, step }, values) {
  const runs = [];
  times.forEach((at, index) => {
    if (values[index] == null) return;
    const isAfterGap = values[index - 1] == null || at - times[index - 1] > Math.max(1.5 * step, GAP_SECONDS);
    if (isAfterGap) runs.push([]);
    runs.at(-1).push([at, values[index]]);
  });
  return runs.map((run) => [...run, [run.at(-1)[0] + step, run.at(-1)[1]]]);
}

/** Each line is {name, values, present, style, filled}. `plot` gives `times` and `step`. */
export function chart({ label, plot, lines, write, isForecast }) {
  const { times } = plot;
  if (!times.length) return h(".chart", h("p.empty", "The first measurement comes in a few seconds."));
  const [from, end] = [times[0], times.at(-1) + plot.step];
  const until = isForecast ? end : Math.min(end, Math.max(now(), times.at(-1) + 1));
  const top = Math.max(...lines.flatMap((line) => line.values)) || 1;
  const x = (at) => ((WIDTH * (Math.min(at, until) - from)) / (until - from)).toFixed(1);
  const y = (value) => (HEIGHT - (HEIGHT * value) / top).toFixed(1);
  const draw = ({ values, style, filled }) =>
    stretches(plot, values).map((run) => {
      const line = `M${run.map(([at, value]) => `${x(at)} ${y(value)}`).join("L")}`;
      const area = filled && h("path.area", { class: style, d: `${line}V${HEIGHT}H${x(run[0][0])}Z` });
      return [area, h("path.line", { class: style, d: line })];
    });

  const isPointed = pointedAt !== null && pointedAt >= times[0] && pointedAt <= until;
  const resting = isForecast ? 0 : times.length - 1;
  const index = isPointed ? times.findLastIndex((at) => at <= pointedAt) : resting;
  const withSeconds = until - from < 600;
  const onpointermove = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    point(from + ((until - from) * (event.clientX - box.left)) / box.width);
  };
  const onkeydown = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move && !event.altKey) point(times[index + move] ?? times[index]);
  };
  const tick = (part) => {
    if (isPointed && part === 0.5) return h("b", moment(times[index], withSeconds));
    return h("span", moment(from + part * (until - from), withSeconds));
  };
  const leave = () => point(null);
  const reading = ({ name, values, style, present }) => {
    const value = (isPointed ? null : present) ?? values[index];
    return [style, `${name} `, h("b", value == null ? "–" : write(value))];
  };
  return h(
    ".chart",
    h(
      ".canvas",
      { tabindex: 0, role: "img", "aria-label": label, onpointermove, onkeydown, onpointerleave: leave, onblur: leave },
      h("span.top", write(top)),
      h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" }, lines.map(draw)),
      isPointed && h("i.cursor", { style: `left: ${share(times[index] - from, until - from)}` }),
    ),
    h(".axis", [0, 0.25, 0.5, 0.75, 1].map(tick)),
    key(...lines.filter((line) => line.name).map(reading)),
  );
}

/** Requested beside used, for one resource of a plot. */
export function useLines({ columns }, resource, present = {}) {
  return [
    { name: "requested", values: columns[resource], present: present.requested, style: "requested", filled: true },
    { name: "used", values: columns[`${resource}_used`], present: present.used, style: "used", filled: true },
  ];
}
