// Follows one task's output, from near its end.

import { get, post } from "./api.js";
import { printable } from "./format.js";

const KEPT_CHARACTERS = 300_000;
const PAUSE_MS = 200;
const LONG_PAUSE_MS = 2000;
const FLOOD_CHARACTERS = 500_000; // In one answer.
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Log {
  /** `mayGrow` tells whether the task has yet to end. If it has, a silent node is an error and not waited for. */
  constructor(id, mayGrow) {
    this.id = id;
    this.mayGrow = mayGrow;
    this.isCut = false;
    this.isDone = false;
    this.problem = "";
    this.text = "";
    this.stopper = new AbortController();
    this.follow();
  }

  stop() {
    this.stopper.abort();
  }

  /** A task that has been requeued has more to say. */
  expect(attempt) {
    this.attempt ??= attempt;
    if (!this.isDone || attempt <= this.attempt) return;
    [this.attempt, this.isDone, this.mayGrow] = [attempt, false, true];
    this.follow();
  }

  async follow() {
    const { signal } = this.stopper;
    while (!signal.aborted && !this.isDone) {
      try {
        // A browser has only a few connections to one address, and each hidden tab would keep one waiting.
        if (!document.hidden) await this.read(signal);
        this.problem = "";
      } catch (error) {
        if (signal.aborted) return;
        this.problem = error.message;
      }
      dispatchEvent(new Event("redraw"));
      if (!this.isDone) await pause(this.problem || document.hidden || !this.cursor ? LONG_PAUSE_MS : PAUSE_MS);
    }
  }

  async read(signal) {
    const isFirst = !this.cursor;
    if (isFirst) {
      this.cursor = await get(`status/jobs/${this.id}/tail`);
      this.isCut ||= this.cursor.attempt > 0;
      this.decoders = [new TextDecoder(), new TextDecoder()]; // A character may span two chunks.
    }
    const request = { cursor: this.cursor, follow: this.mayGrow };
    const { chunks, cursor, done } = await post(`jobs/${this.id}/output`, request, signal);
    const added = chunks.map(({ data, stderr }) => {
      const bytes = Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0));
      return this.decoders[Number(stderr)].decode(bytes, { stream: true });
    });
    if (done) added.push(...this.decoders.map((decoder) => decoder.decode()));
    this.append(added.join(""), isFirst && this.isCut);
    [this.cursor, this.isDone] = [cursor, done];
    // A task that prints faster than anyone can read is joined again at its end.
    if (chunks.some(({ data }) => data.length > FLOOD_CHARACTERS)) this.cursor = null;
  }

  append(added, isAfterGap) {
    let text = (isAfterGap ? "" : this.text) + added;
    if (isAfterGap || text.length > KEPT_CHARACTERS) {
      text = text.slice(-KEPT_CHARACTERS / 2).replace(/^.{0,2000}\n/, "");
      this.isCut = true;
    }
    // As on a terminal, a progress bar that returns to the start of its line replaces itself.
    const overwritten = (line) => line.slice(line.replace(/\r+$/, "").lastIndexOf("\r") + 1);
    this.text = text.includes("\r") ? text.split("\n").map(overwritten).join("\n") : text;
  }

  /** It stays at the end, unless the reader has scrolled away. New text is appended, which keeps a selection. */
  showIn(element) {
    if (element === this.element && this.text === this.shown) return;
    const isAtEnd = element.scrollTop + element.clientHeight >= element.scrollHeight - 20;
    const isMore = element === this.element && this.text.startsWith(this.shown);
    const piece = printable(this.text.slice(isMore ? this.shown.length : 0).replaceAll("\r", ""));
    if (isMore) element.append(piece);
    else element.textContent = piece;
    [this.element, this.shown] = [element, this.text];
    if (isAtEnd) requestAnimationFrame(() => (element.scrollTop = element.scrollHeight));
  }
}
