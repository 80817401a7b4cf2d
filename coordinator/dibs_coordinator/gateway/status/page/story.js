// What has happened to a job, in order.

import { h } from "./dom.js";
import { count, duration, moment, now, ranges, size } from "./format.js";
import { jobLink, muted, nodeLink, prose, toneOf } from "./parts.js";

const MOST_ATTEMPTS_TOLD = 6;

export const outcomeOf = (attempt) =>
  ["evicted", "requeued", "suspended"].includes(attempt.reason) ? attempt.reason : attempt.state;
const capital = (text) => text[0].toUpperCase() + text.slice(1);

export function story(job, isOneTask) {
  const events = [[job.submitted_at, "plain", "Submitted", `to queue ${job.queue}`]];
  if (isOneTask) {
    const untold = job.attempts.length - MOST_ATTEMPTS_TOLD;
    if (untold > 0)
      events.push([job.attempts[0].started_at ?? job.submitted_at, "plain", count(untold, "earlier attempt")]);
    events.push(...job.attempts.slice(-MOST_ATTEMPTS_TOLD).flatMap((attempt) => ofAttempt(job, attempt)));
  } else {
    if (job.started_at !== null)
      events.push([job.started_at, "busy", "First task started", waited(job, job.started_at)]);
    for (const attempt of job.attempts
      .filter((one) => one.ended_at && one.state !== "succeeded")
      .slice(0, MOST_ATTEMPTS_TOLD)) {
      const title = ["Task ", jobLink(`${job.id}.${attempt.task}`, attempt.task), ` ${outcomeOf(attempt)}`];
      events.push([attempt.ended_at, toneOf(outcomeOf(attempt)), title, prose(attempt.message)]);
    }
    events.sort((a, b) => a[0] - b[0]);
  }
  if (job.ended_at !== null && !(isOneTask && job.attempts.length && outcomeOf(job.attempts.at(-1)) === job.state)) {
    events.push([job.ended_at, toneOf(job.state), capital(job.state), prose(job.message)]);
  } else if (job.state === "running" && job.started_at !== null) {
    const since = isOneTask ? (job.attempts.at(-1)?.started_at ?? job.started_at) : job.started_at;
    const limit = isOneTask && job.time ? ` of at most ${duration(job.time)}` : "";
    events.push([null, "busy", "Running", `for ${duration(now() - since)}${limit}`]);
  } else if (job.state === "pending" || job.state === "held") {
    events.push([null, "wary", job.state === "held" ? "Held" : "Waiting", job.reason !== "held" && job.reason]);
  }
  const entry = ([at, tone, title, detail]) =>
    h(
      "li",
      { class: tone },
      h(".figures", h("b", title), muted(at === null ? "now" : moment(at, true))),
      h("p", detail),
    );
  return h("ol.story", events.map(entry));
}

const waited = (job, at) => `after a wait of ${duration(at - job.submitted_at)}`;

function ofAttempt(job, attempt) {
  const events = [];
  if (attempt.started_at !== null) {
    const place = job.cluster && job.cluster !== "local" ? `${attempt.node} of ${job.cluster}` : nodeLink(attempt.node);
    const notes = [
      attempt.attempt > 1 ? `attempt ${attempt.attempt}` : waited(job, attempt.started_at),
      attempt.pinned.length && `CPUs ${ranges(attempt.pinned)}`,
      attempt.gpus.length && count(attempt.gpus.length, "GPU"),
    ];
    events.push([attempt.started_at, "busy", ["Started on ", place], notes.filter(Boolean).join(" · ")]);
  }
  if (attempt.ended_at !== null) {
    const notes = [
      attempt.started_at !== null && `It ran for ${duration(attempt.ended_at - attempt.started_at)}`,
      attempt.peak_mem && attempt.reason !== "oom" && `with ${size(attempt.peak_mem)} of memory at most`,
    ].filter(Boolean);
    const outcome = outcomeOf(attempt);
    events.push([
      attempt.ended_at,
      toneOf(outcome),
      capital(outcome),
      [prose(attempt.message), notes.length > 0 && ` ${notes.join(", ")}.`],
    ]);
  }
  return events;
}
