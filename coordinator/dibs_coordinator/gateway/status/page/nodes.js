// All nodes, a page at a time; and one node.

import { get } from "./api.js";
import { h } from "./dom.js";
import { amount, count, duration, now, number, printable, size } from "./format.js";
import { gauges, hardwareKey, largeCards, largeMaps, smallMaps } from "./hardware.js";
import {
  badge,
  card,
  choices,
  empty,
  facts,
  gauge,
  heading,
  jobLink,
  muted,
  nodeLink,
  pager,
  searchBox,
  table,
  userLink,
} from "./parts.js";

const SHOWN = { all: "All", trouble: "Taking no work", "free-cpus": "Free CPUs", "free-gpus": "Free GPUs" };
const FIRST_PAGE = { skip: null };

export const nodes = {
  title: () => "Nodes",
  load: ({ query: { search, show, skip } }, fresh) => get("status/nodes", { search, show, skip }, fresh),

  draw({ nodes, total, per_page: perPage }, { query }) {
    const skip = Number(query.skip ?? 0);
    const shown = nodes.length < total ? `${number(skip + 1)}–${number(skip + nodes.length)} of ` : "";
    const none =
      query.search || query.show || skip ? "No node matches." : "No node has joined yet. `dibs agent` adds one.";
    return [
      heading("Nodes", searchBox("Name, label or GPU", FIRST_PAGE), choices("show", "Which nodes", SHOWN, FIRST_PAGE)),
      hardwareKey(),
      nodes.length ? h(".tiles.nodes", { key: "nodes" }, nodes.map(tile)) : empty(none),
      pager(
        nodes.length > 0 && shown + count(total, "node"),
        skip > 0 && ["Previous", { skip: Math.max(0, skip - perPage) }],
        skip + perPage < total && ["Next", { skip: skip + perPage }],
      ),
    ];
  },
};

function tile(node) {
  return h(
    "section.card",
    { key: node.name, class: node.state === "silent" && "faded", "aria-label": node.name },
    h("header", h("h2.clip", nodeLink(node.name)), h("span", muted(count(node.tasks, "task"), " "), badge(node.state))),
    node.reason && h("p.note", printable(node.reason)),
    gauges(node),
    smallMaps(node),
  );
}

export const node = {
  title: ({ id }) => `Node ${id}`,
  load: ({ id }, fresh) => get(`status/nodes/${encodeURIComponent(id)}`, {}, fresh),

  draw({ node, tasks }) {
    const diskUsed = node.disk_free === null ? null : Math.max(0, node.disk - node.disk_free);
    const pairs = (record) => Object.entries(record).map(([name, value]) => h("code", printable(`${name}=${value}`)));
    const about = facts({
      Reason: printable(node.reason ?? ""),
      Address: printable(node.address),
      Enforcement: printable(node.enforcement),
      Sockets: number(node.sockets),
      "Used outside dibs": node.cpus_used_outside && count(node.cpus_used_outside, "CPU"),
      Labels: pairs(node.labels),
      Taints: node.taints.map((taint) => h("code", printable(taint))),
      Resources: pairs(node.resources),
      "Unknown tasks": node.strays.map((stray) => `job ${stray.job} of ${printable(stray.user)}, ${size(stray.mem)}. `),
    });
    const disk =
      node.disk > 0 && gauge("disk", { total: node.disk, requested: node.disk_requested, used: diskUsed }, "Disk");
    return [
      heading([node.name, " ", badge(node.state)]),
      h(
        ".split",
        h(
          ".stack",
          card("Cores", hardwareKey(), h(".large-zones", largeMaps(node))),
          node.cards.length > 0 && card("GPUs", null, h(".large-cards", largeCards(node))),
          card(
            "Running here",
            tasks.length < node.tasks && muted(`${tasks.length} of ${number(node.tasks)}`),
            running(node, tasks),
          ),
        ),
        h(".stack", card("Requested and used", null, gauges(node), disk), card("About", null, about)),
      ),
    ];
  },
};

function running(node, tasks) {
  const name = ({ job, task }) => (task === null ? `${job}` : `${job}.${task}`);
  const use = (resource, used) => (task) => {
    if (!task[resource]) return muted(task.used && used(task) ? amount(resource, used(task)) : "–");
    return [task.used && muted(`${amount(resource, used(task))} of `), amount(resource, task[resource])];
  };
  const columns = [
    ["Task", "", (task) => jobLink(name(task))],
    ["Name", "clip", (task) => printable(task.name)],
    ["User", "wide", (task) => userLink(task.user)],
    ["CPUs", "num", use("cpus", (task) => task.used.cpus)],
    ["Memory", "num", use("mem", (task) => task.used.mem)],
    node.gpus > 0 && ["GPUs", "num wide", use("gpus", (task) => (task.gpus * task.used.gpu_percent) / 100)],
    ["Time", "num wide", (task) => duration(now() - task.started_at)],
  ];
  return tasks.length ? table(columns, tasks, name) : empty("Nothing is running on this node.");
}
