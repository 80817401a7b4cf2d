// What is around every view: the bar, the sign-in form, and the keys.

import { saved } from "./api.js";
import { h } from "./dom.js";
import { printable } from "./format.js";
import { heading, prose } from "./parts.js";

const TABS = { "": "Overview", nodes: "Nodes", queues: "Queues", jobs: "Jobs", plan: "Carbon" };
const root = document.documentElement;
if (saved.get("theme")) root.dataset.theme = saved.get("theme");

/** Choosing what the system has again means following it. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  saved.set("theme", other === system ? null : other);
  if (other === system) delete root.dataset.theme;
  else root.dataset.theme = other;
}

export function bar({ view, me, isLive, share, signOut }) {
  const tab = ([path, name], index) =>
    h(
      "a",
      {
        href: `#/${path}`,
        "aria-current": path === view && "page",
        "aria-keyshortcuts": index + 1,
        title: `Key ${index + 1}`,
      },
      name,
    );
  const skip = () => document.querySelector("h1")?.focus();
  return h(
    "header.top-bar",
    h("button.skip", { onclick: skip }, "Skip to the content"),
    h("a.brand", { href: "#/" }, h("img", { src: "static/icon.svg", alt: "" }), "dibs"),
    me && h("nav.tabs", { "aria-label": "Views" }, Object.entries(TABS).map(tab)),
    h(
      ".tools",
      me && h("span.live", { class: isLive ? "good" : "bad" }, isLive ? "Live" : "Offline"),
      me && h("button.flat", { key: "share", onclick: share }, "Share"),
      h("button.flat", { key: "theme", onclick: switchTheme }, "Theme"),
      me && h("button.flat", { key: "out", onclick: signOut }, "Sign out", h("span.wide", ` ${printable(me.user)}`)),
    ),
  );
}

export function signInForm(submit, problem) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit({ token: event.target.elements.token.value });
  };
  const isRelayed = location.protocol === "http:";
  const other = isRelayed
    ? "Or paste the token from `dibs web --json`."
    : "Or paste a token from `dibs token create --user $USER`.";
  return h(
    "form.card.sign-in",
    { onsubmit },
    heading("Sign in"),
    h("p", prose("Run `dibs web`, which opens this page signed in.")),
    h("label", { for: "token" }, prose(other)),
    h(
      ".tools",
      h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" }),
      h("button", "Sign in"),
    ),
    problem && h("p.bad", { role: "alert" }, prose(problem)),
  );
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  const links = [...document.querySelectorAll("main td.main a, main .card h2 a, main .waits .figures a")];
  const step = (by) => links[links.indexOf(document.activeElement) + by]?.focus();
  if (event.target.matches("input")) {
    if (event.target.type === "search" && event.key === "Enter") step(1);
    return;
  }
  const search = () => document.querySelector("input[type=search]")?.focus();
  const go = (path) => () => (location.hash = `/${path}`);
  const keys = { "/": search, j: () => step(1), k: () => step(-1) };
  Object.keys(TABS).forEach((path, index) => (keys[index + 1] = go(path)));
  if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
  }
});
