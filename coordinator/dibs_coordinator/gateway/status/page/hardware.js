// A node's cores by NUMA node, and its GPUs: tinted where requested, and filled as far as they are used.

import { h } from "./dom.js";
import { number, percent, printable, size } from "./format.js";
import { gauge, key, meter, muted, share } from "./parts.js";

const CELL = 10;
const GAP = 2;

export const hardwareKey = () => key(["free", "free"], ["requested", "requested"], ["used", "used"]);

/** A node that tells of no NUMA nodes is drawn as one. */
function zones(node) {
  const cores = Object.keys(node.cpu_percent).map((cpu) => [Number(cpu)]);
  return node.numa.length ? node.numa : [{ id: -1, cores, pinned: [] }];
}

const zoneName = ({ id }) => (id < 0 ? "Cores" : `NUMA ${id}`);

/** Three paths, however many cores there are. A core's threads stand one above the other. */
function smallMap(node, { cores, pinned }) {
  const threads = Math.max(1, ...cores.map((core) => core.length));
  const perRow = cores.length > 16 ? 16 : 8;
  const rowHeight = threads * (CELL + 1) + GAP;
  const taken = new Set(pinned);
  const paths = { free: "", requested: "", used: "" };
  cores.forEach((core, index) =>
    core.forEach((cpu, thread) => {
      const x = (index % perRow) * (CELL + GAP);
      const bottom = Math.floor(index / perRow) * rowHeight + (thread + 1) * (CELL + 1);
      const box = (height) => `M${x} ${bottom}v${-height}h${CELL}v${height}z`;
      paths[taken.has(cpu) ? "requested" : "free"] += box(CELL);
      if (node.cpu_percent[cpu]) paths.used += box((CELL * node.cpu_percent[cpu]) / 100);
    }),
  );
  const viewBox = `0 0 ${perRow * (CELL + GAP) - GAP} ${Math.ceil(cores.length / perRow) * rowHeight - GAP}`;
  const label = `${pinned.length} of ${cores.flat().length} CPUs pinned`;
  const drawing = Object.entries(paths).map(([kind, d]) => h("path", { class: kind, d }));
  return h("svg.cores", { viewBox, role: "img", "aria-label": label }, drawing);
}

function smallCard(card, index) {
  const state = card.barred
    ? `is ${card.barred}`
    : `${percent(card.requested)} requested, ${card.percent ?? "?"}% used`;
  const title = printable(`GPU ${index}, ${card.model}: ${state}`);
  return h(
    ".gpu",
    { class: card.barred && "barred", title, role: "img", "aria-label": title },
    h("i.requested", { style: `width: ${share(card.requested, 1)}` }),
    h("i.used", { style: `width: ${share(card.requested || 1, 1)}; height: ${share(Math.max(0, card.percent), 100)}` }),
  );
}

export function smallMaps(node) {
  return [
    h(
      ".zones",
      zones(node)
        .filter((zone) => zone.cores.length)
        .map((zone) => h(".zone", h("small", zoneName(zone)), smallMap(node, zone))),
    ),
    node.cards.length > 0 &&
      h(".zone", h("small", printable(node.cards[0].model) || "GPUs"), h(".gpus", node.cards.map(smallCard))),
  ];
}

export function gauges(node) {
  const memUsed = node.mem_available === null ? null : Math.max(0, node.mem - node.mem_available);
  const measured = node.cards.filter((card) => card.percent !== null && card.percent >= 0);
  const gpusUsed = measured.length ? measured.reduce((sum, card) => sum + card.percent / 100, 0) : null;
  return [
    gauge("cpus", { total: node.cpus, requested: node.cpus_requested, used: node.cpus_used }),
    gauge("mem", { total: node.mem, requested: node.mem_requested, used: memUsed }),
    node.gpus > 0 && gauge("gpus", { total: node.gpus, requested: node.gpus_requested, used: gpusUsed }),
  ];
}

export function largeMaps(node) {
  return zones(node).map((zone) => {
    const taken = new Set(zone.pinned);
    const cell = (cpu) => {
      const used = node.cpu_percent[cpu];
      const title = `CPU ${cpu}: ${taken.has(cpu) ? "requested" : "free"}${used == null ? "" : `, ${used}% used`}`;
      return h(
        ".cpu",
        { class: taken.has(cpu) && "requested", title },
        cpu,
        h("i.used", { style: `width: ${used ?? 0}%` }),
      );
    };
    return h(
      ".large-zone",
      h("h3", zoneName(zone), " ", muted(`${number(taken.size)} of ${number(zone.cores.flat().length)} CPUs pinned`)),
      h(
        ".large-cores",
        zone.cores.map((core) => h(".core", core.map(cell))),
      ),
      zone.mem > 0 && gauge("mem", { total: zone.mem, requested: zone.mem_requested, used: zone.mem_used }),
    );
  });
}

export function largeCards(node) {
  return node.cards.map((card, index) => {
    const used = card.percent !== null && card.percent >= 0 ? card.percent / 100 : null;
    const memory = `${card.mem_used === null ? "" : `${size(card.mem_used)} of `}${size(card.mem)}`;
    return h(
      ".gauge",
      { title: printable(card.uuid) },
      h(
        ".figures",
        h("b", `GPU ${index}`),
        h(
          "span",
          used !== null && muted(`${percent(used)} used · `),
          card.requested ? `${percent(card.requested)} requested` : "free",
        ),
      ),
      meter({ total: 1, requested: card.requested, used }),
      h(
        "small",
        `${printable(card.model)} · `,
        card.numa >= 0 && `NUMA ${card.numa} · `,
        memory,
        card.barred && h("b.bad", ` · ${printable(card.barred)}`),
      ),
    );
  });
}
