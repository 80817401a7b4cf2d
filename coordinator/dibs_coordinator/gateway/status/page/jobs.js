// Jobs, the newest first.

import { changed } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { amounts, command, count, duration, moment, now, number, printable } from "./format.js";
import {
  badge,
  choices,
  empty,
  heading,
  jobLink,
  muted,
  pager,
  queueLink,
  searchBox,
  share,
  table,
  toneOf,
  userLink,
} from "./parts.js";

const STATES = {
  all: "All",
  running: "Running",
  waiting: "Waiting",
  succeeded: "Succeeded",
  failed: "Failed",
  cancelled: "Cancelled",
};
const FIRST_PAGE = { before: null };

export const taskCount = (job) => Object.values(job.counts).reduce((sum, one) => sum + one);

/** As a part of a bar, where what runs must not look done. */
export const shadeOf = (state) => ({ running: "requested", pending: "free", held: "free" })[state] ?? toneOf(state);

/** For a job of several tasks. */
export function progress(job) {
  const states = ["succeeded", "failed", "cancelled", "running"];
  const part = (state) =>
    h("i", { class: shadeOf(state), style: `width: ${share(job.counts[state], taskCount(job))}` });
  return h(".meter.parts", { "aria-hidden": "true" }, states.map(part));
}

export const jobs = {
  title: () => "Jobs",
  load: ({ query: { search, state, user, queue, before } }, fresh) =>
    get("status/jobs", { search, state, user, queue, before }, fresh),

  draw({ jobs, before }, { query }, me) {
    const filter = (name) =>
      query[name] &&
      h(
        "a.button.on",
        { key: name, href: changed({ ...FIRST_PAGE, [name]: null }), title: "Remove this filter" },
        `${name}: ${printable(query[name])} ×`,
      );
    const mine = !query.user && h("a.button", { key: "user", href: changed({ ...FIRST_PAGE, user: me.user }) }, "Mine");
    const none = before
      ? `No job from ${number(before)} on matches. Older ones may.`
      : Object.keys(query).length
        ? "No job matches."
        : "There are no jobs yet. Try `dibs submit -- hostname`.";
    return [
      heading(
        "Jobs",
        searchBox("Id, name, user or command", FIRST_PAGE),
        mine,
        filter("user"),
        filter("queue"),
        choices("state", "State", STATES, FIRST_PAGE),
      ),
      h("section.card", jobs.length ? table(COLUMNS, jobs, (job) => job.id) : empty(none)),
      pager(
        jobs.length > 0 && count(jobs.length, "job"),
        query.before && ["Newest", FIRST_PAGE],
        before && ["Older", { before }],
      ),
    ];
  },
};

const COLUMNS = [
  ["Id", "num", (job) => muted(job.id)],
  ["Job", "clip main", (job) => [jobLink(job.id, printable(job.name)), h("small.mono", command(job.command))]],
  ["User", "", (job) => userLink(job.user)],
  ["Queue", "wide", (job) => queueLink(job.queue)],
  [
    "State",
    "",
    (job) => [badge(job.state), job.reason && h("small", { title: printable(job.message) }, reasonOf(job))],
  ],
  [
    "Tasks",
    "bar wide",
    (job) =>
      taskCount(job) > 1 && [h("small", `${number(ended(job))} of ${number(taskCount(job))} ended`), progress(job)],
  ],
  ["Each task", "wide", (job) => amounts(job)],
  ["Submitted", "num wide", (job) => moment(job.submitted_at)],
  ["Ran", "num wide", (job) => job.started_at !== null && duration((job.ended_at ?? now()) - job.started_at)],
];

const ended = ({ counts }) => counts.succeeded + counts.failed + counts.cancelled;
const reasonOf = (job) => (job.reason === "exit" ? `exit ${job.exit_code}` : job.reason !== job.state && job.reason);
