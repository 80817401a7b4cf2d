// The pieces that views are made of.

import { amend, changed, here, href } from "./address.js";
import { h } from "./dom.js";
import { RESOURCES, amount, printable } from "./format.js";

const TONES = {
  good: ["succeeded", "up", "open"],
  busy: ["running"],
  wary: ["held", "pending", "draining", "drained", "closing", "evicted"],
  bad: ["failed", "silent", "disk-full", "mem-short"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";
export const badge = (state) => h("span.badge", { class: toneOf(state) }, state);
export const muted = (...content) => h("span.muted", content);
export const empty = (text) => h("p.empty", prose(text));
export const jobLink = (id, ...content) => h("a", { href: `#/jobs/${id}` }, content.length ? content : id);
export const nodeLink = (name) => h("a", { href: `#/nodes/${name}` }, name);
export const userLink = (user) => h("a.quiet", { href: href("/jobs", { user }) }, printable(user));
export const queueLink = (queue) => h("a.quiet", { href: href("/jobs", { queue }) }, queue);
export const share = (part, whole) => `${whole > 0 ? Math.min(100, (100 * part) / whole).toFixed(2) : 0}%`;

/** A sentence of the coordinator's: what it quotes becomes code, and the jobs that it names become links. */
export function prose(text) {
  return printable(text)
    .split(/(`[^`]+`|(?<=\b[Jj]ob )\d+\b|dibs update \d+ --.*)/)
    .map((part, index) => {
      if (index % 2 === 0) return part;
      return /^\d/.test(part) ? jobLink(part) : h("code", part.replaceAll("`", ""));
    });
}

export function heading(title, ...tools) {
  return h(".heading", { key: "heading" }, h("h1", { tabindex: -1 }, title), h(".tools", tools));
}

export function card(title, aside, ...content) {
  return h("section.card", { key: title, "aria-label": title }, h("header", h("h2", title), aside), content);
}

/** What is used, drawn inside what is requested. */
export function meter({ total, requested, used }) {
  return h(
    ".meter",
    { "aria-hidden": "true" },
    h("i.requested", { style: `width: ${share(requested, total)}` }),
    h("i.used", { style: `width: ${share(used ?? 0, total)}` }),
  );
}

/** A meter under its figures: "3 used · 8 of 64". */
export function gauge(resource, figures, label = RESOURCES[resource], request = null) {
  request ??= `${amount(resource, figures.requested)} of ${amount(resource, figures.total)}`;
  const used = figures.used != null && muted(`${amount(resource, figures.used)} used · `);
  const text = h("span", used, h("span", { title: "Requested" }, request));
  return h(".gauge", h(".figures", h("span.label", label), text), meter(figures));
}

export function key(...entries) {
  return h(
    ".key",
    entries.map(([swatch, ...text]) => h("span", h("i", { class: swatch }), text)),
  );
}

/** Each column is [title, classes, cell]. On a phone, those with the class `wide` are left out. */
export function table(columns, rows, keyOf) {
  columns = columns.filter(Boolean);
  const head = h(
    "tr",
    columns.map(([title, kind]) => h("th", { class: kind, scope: "col" }, title)),
  );
  const line = (row) =>
    h(
      "tr",
      { key: keyOf(row) },
      columns.map(([, kind, cell]) => h("td", { class: kind }, cell(row))),
    );
  return h(".scroll", h("table", h("thead", head), h("tbody", rows.map(line))));
}

export function facts(entries) {
  const given = Object.entries(entries).filter(([, value]) => value && value.length !== 0);
  return h(
    "dl",
    given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** Links that set one part of the query. The first choice is the default. */
export function choices(name, label, options, reset = {}) {
  const values = Object.keys(options);
  const chosen = here().query[name] ?? values[0];
  const link = (value, index) => {
    const target = changed({ ...reset, [name]: index ? value : null });
    return h("a", { href: target, "aria-current": value === chosen && "true" }, options[value]);
  };
  return h("nav.choices", { key: name, "aria-label": label }, values.map(link));
}

let typing;

export function searchBox(label, reset) {
  const search = (event) => amend({ ...reset, search: event.target.value.trim() });
  const oninput = (event) => {
    clearTimeout(typing);
    typing = setTimeout(() => event.target.isConnected && search(event), 150);
  };
  const props = { type: "search", placeholder: label, "aria-label": label, maxlength: 300, spellcheck: "false" };
  return h("input", { ...props, key: "search", value: here().query.search ?? "", oninput });
}

/** Each link is [text, changes to the query], or false. */
export function pager(note, ...links) {
  const link = ([text, changes]) => h("a.button", { key: text, href: changed(changes) }, text);
  return h(".pager", muted(note), links.filter(Boolean).map(link));
}
