// Is the cluster healthy, what is free, who is using what, and why do jobs wait?

import { href } from "./address.js";
import { get } from "./api.js";
import { chart, useLines } from "./chart.js";
import { h } from "./dom.js";
import { RESOURCES, amount, amounts, count, duration, now, number, percent, printable } from "./format.js";
import {
  badge,
  card,
  choices,
  empty,
  heading,
  jobLink,
  meter,
  muted,
  nodeLink,
  prose,
  table,
  userLink,
} from "./parts.js";

const SPANS = { "15m": "15 min", "2h": "2 hours", "1d": "Day", "7d": "Week" };

export const overview = {
  title: () => "Overview",

  async load({ query }, fresh) {
    const [cluster, waits] = await Promise.all([
      get("status", { span: query.span }, fresh),
      get("status/waits", {}, fresh),
    ]);
    return { cluster, waits };
  },

  draw({ cluster, waits }) {
    const offered = Object.keys(RESOURCES).filter((resource) => resource !== "gpus" || cluster.supplies.gpus.total);
    return [
      heading(["Overview ", h("small", printable(cluster.name))], choices("span", "Time shown", SPANS)),
      health(cluster),
      h(
        ".tiles",
        { key: "supplies" },
        offered.map((resource) => supply(cluster, resource)),
        jobs(cluster),
      ),
      h(".pair", { key: "people" }, users(cluster, offered), waiting(cluster, waits)),
    ];
  },
};

function health({ nodes, troubles, trouble_count: troubled }) {
  const total = nodes.up + troubled;
  const isFault = troubled > nodes.drained + nodes.draining;
  const tone = !nodes.up || isFault ? "bad" : troubled ? "wary" : "good";
  const verdict = !total
    ? prose("No node has joined yet. `dibs agent` adds one.")
    : troubled
      ? `${number(troubled)} of ${count(total, "node")} ${troubled === 1 ? "takes" : "take"} no work`
      : total === 1
        ? "The node is up"
        : `All ${count(total, "node")} are up`;
  const trouble = ({ node, state, detail }) =>
    h("li", { key: node }, nodeLink(node), badge(state), muted(printable(detail)));
  const more = troubled > troubles.length && h("li", h("a", { href: href("/nodes", { show: "trouble" }) }, "See all"));
  return h(
    "section.health",
    { key: "health", class: tone },
    h("strong", verdict),
    h("ul", troubles.map(trouble), more),
  );
}

function supply({ supplies, plot, nodes }, resource) {
  const figures = supplies[resource];
  const write = (value) => amount(resource, value);
  const notes = [
    nodes.up > 1 && figures.free && `up to ${write(figures.most_free)} on one node`,
    figures.waiting && `${write(figures.waiting)} wanted`,
  ];
  const lines = [{ values: plot.columns[`${resource}_total`], style: "total" }, ...useLines(plot, resource, figures)];
  return card(
    RESOURCES[resource],
    muted(`${percent(figures.requested / (figures.total || 1))} taken`),
    h("p.big", h("b", write(figures.free)), ` free of ${write(figures.total)}`),
    h("p.note", notes.filter(Boolean).join(" · ") || "\xa0"),
    chart({ label: `${RESOURCES[resource]} over time`, plot, lines, write }),
  );
}

function jobs({ running, waiting, plot }) {
  const lines = [
    { name: "running", values: plot.columns.running, present: running, style: "used", filled: true },
    { name: "waiting", values: plot.columns.waiting, present: waiting, style: "waiting" },
  ];
  const link = (state, ...content) => h("a.quiet", { href: href("/jobs", { state }) }, content);
  return card(
    "Jobs",
    null,
    h("p.big", link("running", h("b", number(running)), " running")),
    h("p.note", link("waiting", `${number(waiting)} waiting`)),
    chart({ label: "Jobs over time", plot, lines, write: (value) => number(Math.round(value)) }),
  );
}

function users({ users, user_count: all, supplies }, offered) {
  const column = (resource) => [
    RESOURCES[resource],
    resource === "mem" ? "bar wide" : "bar",
    ({ requested, used }) => {
      const [holds, uses] = [requested[resource], used[resource]];
      const largest = Math.max(...users.map((user) => user.requested[resource]), supplies[resource].total / 4);
      if (!holds && !uses) return muted("–");
      return [
        h(".figures", h("span", amount(resource, holds)), muted(`${amount(resource, uses)} used`)),
        meter({ total: largest, requested: holds, used: uses }),
      ];
    },
  ];
  const columns = [
    ["User", "", (user) => userLink(user.name)],
    ["Jobs", "num wide", (user) => number(user.jobs)],
    ["Share", "num", (user) => percent(user.share)],
    ...offered.map(column),
  ];
  return card(
    "Who is using what",
    all > users.length && users.length > 0 && muted(`${users.length} of ${count(all, "user")} with jobs`),
    users.length ? table(columns, users, (user) => user.name) : empty("Nobody is. Try `dibs run -- hostname`."),
  );
}

function waiting(cluster, { jobs, are_own: areOwn }) {
  const entry = (job) =>
    h(
      "li",
      { key: job.id },
      h(
        ".figures",
        h(
          "span.clip",
          jobLink(job.id, `${job.id} ${printable(job.name)}`),
          " ",
          muted(areOwn ? amounts(job) : printable(job.user)),
        ),
        muted(duration(now() - job.submitted_at)),
      ),
      h(
        "p",
        job.counts.running > 0 && `${count(job.counts.running, "task")} running. For the rest: `,
        prose(job.message),
      ),
    );
  return card(
    areOwn ? "Why your jobs wait" : "Why jobs wait",
    cluster.waiting > 0 && h("a", { href: href("/jobs", { state: "waiting" }) }, "All waiting"),
    jobs.length ? h("ul.waits", jobs.map(entry)) : empty("No job is waiting."),
  );
}
