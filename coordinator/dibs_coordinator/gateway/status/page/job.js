// One job, or one task of it.

import { actions } from "./actions.js";
import { get } from "./api.js";
import { chart, useLines } from "./chart.js";
import { h } from "./dom.js";
import {
  RESOURCES,
  amount,
  amounts,
  command,
  count,
  duration,
  grams,
  moment,
  now,
  number,
  printable,
  size,
} from "./format.js";
import { progress, shadeOf, taskCount } from "./jobs.js";
import { Log } from "./log.js";
import {
  badge,
  card,
  empty,
  facts,
  gauge,
  heading,
  jobLink,
  key,
  muted,
  nodeLink,
  prose,
  queueLink,
  table,
  toneOf,
  userLink,
} from "./parts.js";
import { outcomeOf, story } from "./story.js";

let log = null;
let explanation = null; // {text, isUnderWay}

const isWaiting = ({ counts }) => counts.pending + counts.held > 0;

/** The whole answer takes a rehearsal of the schedule, so the view does not wait for it. */
async function explain(id, fresh) {
  const asked = (explanation ??= { text: "" });
  if (asked.isUnderWay) return;
  asked.isUnderWay = true;
  const why = await get(`status/jobs/${id}/why`, {}, fresh).catch(() => null);
  Object.assign(asked, { text: why?.text ?? "", isUnderWay: false });
  dispatchEvent(new Event("redraw"));
}

export const job = {
  title: ({ id }) => `Job ${id}`,
  load: ({ id }, fresh) => get(`status/jobs/${encodeURIComponent(id)}`, {}, fresh),

  loaded({ job }, { id }, fresh) {
    if (fresh || !isWaiting(job)) explanation = null;
    if (isWaiting(job)) explain(id, fresh);
  },

  leave() {
    log?.stop();
    log = explanation = null;
  },

  draw({ job, plot }, place, me) {
    const id = job.task === null ? `${job.id}` : `${job.id}.${job.task}`;
    const isOneTask = taskCount(job) === 1;
    const isOwn = me.admin || me.user === job.user;
    const secret = `Only ${job.user} and the admins may read it.`;
    return [
      heading([h("span.id", id), " ", printable(job.name), " ", badge(job.state)], isOwn && actions(job, id)),
      verdict(job),
      h(
        ".split",
        { key: "job" },
        h(
          ".stack",
          !isOneTask && tasks(job),
          job.attempts.length > 0 && use(job, plot),
          isOwn ? output(job, id, isOneTask) : card("Output", null, empty(secret)),
        ),
        h(".stack", card("Story", null, story(job, isOneTask)), card("Request", null, request(job))),
      ),
    ];
  },
};

function verdict(job) {
  const why = isWaiting(job);
  const lines = explanation?.text ? explanation.text.split("\n") : [job.message].filter(Boolean);
  if (!lines.length && !job.advice.length) return null;
  const tone = why || !job.message ? "wary" : toneOf(job.state);
  const title = why ? "Why it waits" : job.state === "failed" ? "Why it failed" : "Worth knowing";
  const paragraphs = [...lines, ...job.advice].map((line) => h("p", prose(line)));
  return h(
    "section.health.why",
    { key: "why", class: tone, "aria-label": title },
    h("strong", title),
    h("div", paragraphs),
  );
}

function tasks(job) {
  const present = Object.entries(job.counts).filter(([, tasks]) => tasks);
  const onkeydown = ({ key, target }) => {
    if (key === "Enter" && target.value) location.hash = `/jobs/${job.id}.${target.value}`;
  };
  const columns = [
    ["Task", "", (one) => [jobLink(`${job.id}.${one.task}`), one.attempt > 1 && muted(` try ${one.attempt}`)]],
    ["State", "", (one) => badge(outcomeOf(one))],
    ["Node", "", (one) => nodeLink(one.node)],
    ["Ran", "num", (one) => one.started_at !== null && duration((one.ended_at ?? now()) - one.started_at)],
    ["Memory", "num wide", (one) => (one.used || one.peak_mem) && size(one.used?.mem ?? one.peak_mem)],
    job.attempts.some((one) => one.message) && ["Note", "clip main wide", (one) => printable(one.message)],
  ];
  const rank = (one) => ["failed", "running"].indexOf(one.state) >>> 0;
  const some = job.attempts.toSorted((a, b) => rank(a) - rank(b));
  return card(
    "Tasks",
    h("input", { type: "number", min: 0, placeholder: "Go to task", "aria-label": "Go to task", onkeydown }),
    progress(job),
    key(...present.map(([state, tasks]) => [shadeOf(state), h("b", number(tasks)), ` ${state}`])),
    some.length > 0 &&
      h(
        ".short",
        table(columns, some, (one) => `${one.task} ${one.attempt}`),
      ),
  );
}

function use(job, plot) {
  if (!plot) return card("Use", null, finalUse(job));
  const resources = Object.keys(RESOURCES).filter((resource) => resource !== "gpus" || job.gpus);
  const draw = (resource) => {
    const options = { plot, lines: useLines(plot, resource), write: (value) => amount(resource, value) };
    return h("div", h("h3", RESOURCES[resource]), chart({ ...options, label: `${RESOURCES[resource]} over time` }));
  };
  return card(
    "Use",
    (job.array || job.tasks) && muted("All of the job's running tasks together"),
    h(".plots", resources.map(draw)),
  );
}

/** For a job that was too short to plot, or whose plot has been forgotten. */
function finalUse(job) {
  const ended = job.attempts.filter((one) => one.cpu_seconds !== null && one.ended_at > (one.started_at ?? Infinity));
  if (!ended.length)
    return empty(job.state === "running" ? "The first measurement comes in a few seconds." : "Nothing was measured.");
  const cpus = Math.max(...ended.map((one) => one.cpu_seconds / (one.ended_at - one.started_at)));
  const mem = Math.max(...ended.map((one) => one.peak_mem ?? 0));
  const draw = (resource, used, label) => {
    const [requested, total] = [job[resource], job[resource] && Math.max(job[resource], used)];
    return gauge(
      resource,
      { total, requested, used },
      label,
      requested ? `${amount(resource, requested)} requested` : "none requested",
    );
  };
  return h(".plots", draw("cpus", cpus, "CPUs, on average"), draw("mem", mem, "Memory, at its peak"));
}

/** Of several tasks, the one most likely to be asked about. It is kept for as long as the job is shown. */
function output(job, id, isOneTask) {
  const telling =
    ["failed", "running"].map((state) => job.attempts.find((one) => one.state === state)).find(Boolean) ??
    job.attempts[0];
  if (!telling) return card("Output", null, empty(isWaiting(job) ? "It has not started." : "It never ran."));
  log ??= new Log(isOneTask ? id : `${job.id}.${telling.task}`, job.ended_at === null);
  const latest = job.attempts.findLast((one) => isOneTask || `${job.id}.${one.task}` === log.id);
  if (latest) log.expect(latest.attempt);
  const isLive = !log.isDone && !log.problem;
  return card(
    "Output",
    muted(
      !isOneTask && ["Task ", jobLink(log.id), " · "],
      log.isCut
        ? prose(`Only the end. \`dibs logs ${log.id}\` prints all.`)
        : isLive
          ? "Following"
          : log.isDone && "Complete",
    ),
    log.problem && h("p.note.bad", prose(log.problem)),
    log.text
      ? h("pre.log", {
          key: log.id,
          tabindex: 0,
          "aria-label": "The task's output",
          owned: (element) => log.showIn(element),
        })
      : !log.problem && empty(log.isDone ? "It printed nothing." : "Nothing has been printed yet."),
  );
}

function request(job) {
  const code = (texts) => texts.map((text) => h("code", printable(text)));
  const jobs = (ids) => ids.map((id) => [jobLink(id), " "]);
  const flags = ["best_effort", "no_preempt", "protected", "suspendable"].filter((flag) => job[flag]);
  const carbon = job.carbon && [
    `${number(job.carbon.kwh)} kWh`,
    job.carbon.grams !== null && `, about ${grams(job.carbon.grams)} of CO₂`,
  ];
  return [
    h("pre.command", { tabindex: 0 }, command(job.command)),
    facts({
      "Part of": job.task !== null && jobLink(job.id, `job ${job.id}`),
      User: userLink(job.user),
      Queue: [queueLink(job.queue), job.priority !== 0 && muted(` · priority ${job.priority}`)],
      Cluster: job.cluster,
      [job.array || job.tasks ? "Each task" : "Resources"]: amounts(job) || "none",
      "GPU type": job.gpu_type,
      Disk: job.disk && size(job.disk),
      Also: code(Object.entries(job.resource).map((pair) => pair.join("="))),
      Array: job.array,
      Gang: job.tasks && [count(job.tasks, "task"), job.within && ` within one ${printable(job.within)}`],
      "Time limit": job.time && duration(job.time),
      Deadline:
        job.deadline && (Date.parse(job.deadline) ? moment(Date.parse(job.deadline) / 1000) : printable(job.deadline)),
      Retries: job.retries,
      After: jobs(job.after),
      "After any end": jobs(job.after_any),
      "After failure": jobs(job.after_fail),
      Nodes: code([...job.on, ...(job.node ? [job.node] : [])]),
      Volumes: code(job.volume),
      Options: code(flags.map((flag) => `--${flag.replace("_", "-")}`)),
      Folder: code([job.cwd]),
      "Output file": code(job.output ? [job.output] : []),
      Footprint: carbon,
    }),
  ];
}
