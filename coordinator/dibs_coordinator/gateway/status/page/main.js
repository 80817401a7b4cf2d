// Shows the view that the address names, and keeps it up to date while it can be seen.

import { changed, here } from "./address.js";
import { get, saved, signIn } from "./api.js";
import { h, patch } from "./dom.js";
import { moment, now } from "./format.js";
import { bar, signInForm } from "./frame.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { node, nodes } from "./nodes.js";
import { overview } from "./overview.js";
import { heading, prose } from "./parts.js";
import { plan } from "./plan.js";
import { queues } from "./queues.js";

const REFRESH_MS = 2000;
const UNTOUCHED_REFRESH_MS = 5000;
const TOUCH_LASTS_MS = 20000;
const NOTICE_MS = 5000;
const VIEWS = new Map(
  Object.entries({ "": [overview], nodes: [nodes, node], queues: [queues], jobs: [jobs, job], plan: [plan] }),
);

let me = null;
let needsSignIn = false;
let signInProblem = "";
let shown = null; // {view, place, data, at}; without data if it could not be loaded.
let problem = null;
let notice = "";
let turn = 0; // An answer that comes after a later question is dropped.
let touchedAt = 0;
let refreshTimer, noticeTimer;

function content() {
  if (needsSignIn) return signInForm(enter, signInProblem);
  const age = shown?.data && ` This is how it was at ${moment(shown.at, true)}.`;
  const warning =
    problem && h("section.health.bad", { key: "problem", role: "alert" }, h("span", prose(problem.message), age));
  return shown?.data
    ? [warning, shown.view.draw(shown.data, shown.place, me)]
    : [shown && heading(shown.title), warning];
}

function draw() {
  const isLive = !problem || !isPassing(problem);
  patch(document.getElementById("page"), [
    bar({ view: here().view, me, isLive, share, signOut }),
    h("main", { key: needsSignIn ? "sign-in" : shown?.place.path, "data-shows": shown?.address }, content()),
    h(".notice", { role: "status" }, notice && h("span", prose(notice))),
  ]);
}

const isPassing = ({ status }) => !status || status >= 500 || status === 429 || status === 408;

async function refresh(fresh = false) {
  clearTimeout(refreshTimer);
  const [thisTurn, place, address] = [++turn, here(), location.hash];
  const view = VIEWS.get(place.view)?.[place.id ? 1 : 0];
  let [who, data, failure] = [me, null, null];
  try {
    if (!view) throw { status: 404, message: "There is no such view." };
    [who, data] = await Promise.all([me ?? get("me"), view.load(place, fresh)]);
  } catch (error) {
    failure = error;
    who ??= await get("me").catch(() => null);
  }
  if (thisTurn !== turn) return;
  needsSignIn = failure?.status === 401;
  if (needsSignIn && me) signInProblem = failure.message;
  [me, problem] = [needsSignIn ? null : who, failure];

  const isElsewhere = shown?.place.path !== place.path;
  const isFirst = !shown;
  const isOtherPage = ["skip", "before"].some((part) => shown?.place.query[part] !== place.query[part]);
  if (isElsewhere || needsSignIn) shown?.view?.leave?.();
  const keepsLast = failure && isPassing(failure) && !isElsewhere;
  if (!keepsLast) shown = { view, place, address, data, at: now(), title: view?.title(place) ?? "Not found" };
  if (data) view.loaded?.(data, place, fresh);
  document.title = `${needsSignIn ? "Sign in" : shown.title} · dibs`;
  const pause = performance.now() < touchedAt + TOUCH_LASTS_MS ? REFRESH_MS : UNTOUCHED_REFRESH_MS;
  if (!needsSignIn) refreshTimer = setTimeout(() => document.hidden || refresh(), pause);
  draw();
  if (isElsewhere || isOtherPage) scrollTo(0, 0);
  if (isElsewhere && !isFirst) document.querySelector("h1")?.focus();
}

function tell(text) {
  notice = text;
  clearTimeout(noticeTimer);
  if (text) noticeTimer = setTimeout(tell, NOTICE_MS, "");
  draw();
}

/** The link has no token. A relay's address is of use only to its user, so the cluster's own is given if it has one. */
async function share() {
  const cluster = location.protocol === "http:" && (await get("status").catch(() => null))?.link;
  const link = `${cluster || location.origin + location.pathname}${changed({})}`.replaceAll("'", "%27");
  const copied = await navigator.clipboard?.writeText(link).then(
    () => true,
    () => false,
  );
  tell(`${copied ? "Copied. " : ""}Others can open it with \`dibs web '${link}'\``);
}

function signOut() {
  saved.set("token", null);
  location.reload();
}

async function enter(proof) {
  signInProblem = await signIn(proof).then(
    () => "",
    (error) => error.message,
  );
  me = null;
  refresh();
}

/** A proof in the address is taken out of it at once, so that it is neither bookmarked nor passed on. */
function arrive() {
  const { token, ticket } = here().query;
  if (!token && !ticket) return refresh();
  history.replaceState(null, "", changed({ token: null, ticket: null }));
  enter({ token, ticket });
}

for (const touch of ["hashchange", "pointermove", "pointerdown", "keydown", "focus"]) {
  addEventListener(touch, () => (touchedAt = performance.now()));
}
addEventListener("hashchange", arrive);
addEventListener("redraw", draw);
addEventListener("storage", ({ key }) => key === "token" && location.reload());
addEventListener("acted", async ({ detail }) => {
  await refresh(true);
  tell(detail);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
arrive();
