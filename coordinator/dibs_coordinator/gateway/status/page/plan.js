// Each grid's forecast, and beneath it when and where flexible jobs are to run.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { count, grams, moment, now, number, percent, printable } from "./format.js";
import { badge, card, empty, heading, jobLink, muted, prose, share, table, userLink } from "./parts.js";

const SLOT_SECONDS = 1800;
const STYLES = 6;

export const plan = {
  title: () => "Carbon plan",
  load: (place, fresh) => get("status/plan", {}, fresh),

  draw({ plan, count: all, grams: planned, grams_at_once: atOnce }) {
    const styles = new Map(plan.clusters.map(({ name }, index) => [name, `hue${index % STYLES}`]));
    const saving = atOnce > planned && [
      h("strong", `About ${percent(1 - planned / atOnce)} less carbon`),
      h("span", `An estimated ${grams(planned)} of CO₂ as planned, against ${grams(atOnce)} if each job ran at once.`),
    ];
    const shown =
      plan.jobs.length < all ? `The first ${plan.jobs.length} of ${count(all, "job")}` : all > 0 && count(all, "job");
    return [
      heading("Carbon plan"),
      saving && h("section.health.good", { key: "saving" }, saving),
      plan.notes.map((note) => h("section.health.wary", { key: note }, h("span", prose(note)))),
      h(
        ".stack",
        forecast(plan, styles),
        card(
          "Planned jobs",
          muted(shown),
          all ? jobs(plan) : empty("No job is waiting for the planner. `--deadline` and `--cluster` give it one."),
        ),
        card("Clusters", null, clusters(plan, styles)),
      ),
    ];
  },
};

function forecast({ clusters, jobs, forecast_from: from }, styles) {
  const known = (cluster) => cluster.forecast.findLastIndex((value) => value !== null) + 1;
  const drawn = clusters.filter(known);
  if (!drawn.length) return null;
  const slots = Math.max(...drawn.map(known));
  const plot = { step: SLOT_SECONDS, times: Array.from({ length: slots }, (_, slot) => from + slot * SLOT_SECONDS) };
  const lines = drawn.map(({ name, forecast }) => ({
    name,
    values: forecast.slice(0, slots),
    style: styles.get(name),
  }));
  const at = (moment) => share(Math.max(0, moment - from), slots * SLOT_SECONDS);
  const lane = (job) =>
    h(
      "a.lane",
      {
        key: job.id,
        href: `#/jobs/${job.id}`,
        tabindex: -1,
        title: printable(`${job.id} ${job.name}, on ${job.cluster}`),
      },
      job.deadline && h("i.slack", { style: `width: ${at(job.deadline)}` }),
      job.pieces.map(([start, stop]) =>
        h("i", { class: styles.get(job.cluster), style: `left: ${at(start)}; right: calc(100% - ${at(stop)})` }),
      ),
      h("span", printable(`${job.id} ${job.name}`)),
    );
  return card(
    "Forecast",
    muted("Grams of CO₂ for a kWh"),
    h(
      ".tall",
      chart({
        label: "Carbon intensity over time",
        plot,
        lines,
        isForecast: true,
        write: (value) => number(Math.round(value)),
      }),
    ),
    jobs.length > 0 && [
      h("h3", "When jobs are to run ", muted("The shade ends at the deadline")),
      h(".lanes", jobs.slice(0, 12).map(lane)),
    ],
  );
}

function jobs(plan) {
  const estimate = (value) => (value === null ? muted("–") : grams(value));
  const columns = [
    ["Job", "clip main", (job) => jobLink(job.id, `${job.id} ${printable(job.name)}`)],
    ["User", "wide", (job) => userLink(job.user)],
    ["Cluster", "", (job) => job.cluster],
    ["Starts", "", (job) => (job.start_at <= now() ? "now" : moment(job.start_at))],
    ["Stops", "num wide", (job) => job.pieces.length > 1 && job.pieces.length - 1],
    ["Due", "wide", (job) => job.deadline && moment(job.deadline)],
    ["CO₂", "num", (job) => estimate(job.grams)],
    ["If run at once", "num wide", (job) => estimate(job.grams_at_once)],
  ];
  return table(columns, plan.jobs, (job) => job.id);
}

function clusters(plan, styles) {
  const columns = [
    ["Cluster", "", ({ name }) => h(".key", h("span", h("i", { class: styles.get(name) }), h("b", name)))],
    ["State", "", (cluster) => badge(cluster.state)],
    ["CPUs taken", "num", (cluster) => `${number(cluster.cpus_requested)} of ${number(cluster.cpus)}`],
    ["GPUs", "num wide", (cluster) => number(cluster.gpus)],
    [
      "Grid",
      "wide",
      (cluster) => [cluster.zone, cluster.source && `from ${cluster.source}`].filter(Boolean).join(", "),
    ],
    ["g/kWh now", "num", (cluster) => (cluster.intensity === null ? muted("–") : number(cluster.intensity))],
  ];
  return table(columns, plan.clusters, (cluster) => cluster.name);
}
