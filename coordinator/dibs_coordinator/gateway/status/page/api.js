// The token is kept for this origin alone and sent as a header. There is no cookie, so a request that another
// site causes carries no proof of who we are.

import { withQuery } from "./address.js";
import { setClock } from "./format.js";

class Refusal extends Error {
  /** Status 0: there was no answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const unsaved = new Map();

/** Like localStorage, but it also works where the browser forbids that. */
export const saved = {
  get(name) {
    try {
      return localStorage.getItem(name);
    } catch {
      return unsaved.get(name) ?? null;
    }
  },
  set(name, value) {
    unsaved.set(name, value);
    try {
      if (value === null) localStorage.removeItem(name);
      else localStorage.setItem(name, value);
    } catch {
      // It lasts until the page is closed.
    }
  },
};

async function send(path, options, token) {
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  let reply, body;
  try {
    reply = await fetch(path, { ...options, headers });
    body = await reply.json();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Refusal(0, "No answer from the cluster. If this lasts, run `dibs web` again.");
  }
  if (!reply.ok) throw new Refusal(reply.status, body.message);
  setClock(reply.headers.get("Date"));
  return body;
}

/** With `fresh`, not an answer that was made a moment ago for someone else. */
export function get(path, query = {}, fresh = false) {
  const options = { cache: fresh ? "reload" : "default", signal: AbortSignal.timeout(20000) };
  return send(withQuery(`v1/${path}`, query), options, saved.get("token"));
}

export function post(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return send(`v1/${path}`, { method: "POST", headers, body: JSON.stringify(body), signal }, saved.get("token"));
}

/** A token is tried before it is kept, so a bad link cannot sign anyone out. */
export async function signIn({ token, ticket }) {
  token = token?.replace(/[^!-~]/g, "") ?? (await send("sign-in", { method: "POST" }, ticket)).token;
  await send("v1/me", {}, token);
  saved.set("token", token);
}
