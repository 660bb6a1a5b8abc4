// Asks the node for status.json, one request at a time, and knows how far the last answer can be trusted.

import { currentQuery } from "./address.js";

/**
 * @import { Query } from "./address.js"
 * @import { Status } from "./types.js"
 * @typedef {{status: Status, query: Query, atMs: number}} Answer
 * @typedef {{kind: "silent" | "error" | "login" | "forbidden", text: string}} Trouble
 */

const PAUSE_MS = 1000;
/** After this long without an answer, the figures count as old. The request itself goes on. */
const SLOW_MS = 5000;
const TIMEOUT_MS = 30000;
const MOST_ERROR_CHARACTERS = 300;

export class Poller {
  /** @type {?Answer} The last good answer. */
  answer = null;
  /** @type {?Trouble} Why there is no newer one. */
  trouble = null;
  #isHurried = false;
  #wake = () => {};

  /**
   * Polls until the node refuses the user. To ask again would only fill its log with failed logins.
   * @param {() => void} onChange
   */
  async run(onChange) {
    while (this.trouble?.kind !== "login" && this.trouble?.kind !== "forbidden") {
      const slow = setTimeout(() => {
        this.trouble ??= { kind: "silent", text: "" };
        onChange();
      }, SLOW_MS);
      this.#isHurried = false;
      this.trouble = await this.#ask().catch(() => /** @type {Trouble} */ ({ kind: "silent", text: "" }));
      clearTimeout(slow);
      // In a task of its own, so that a fault in drawing doesn't end the polling.
      queueMicrotask(onChange);
      if (!this.#isHurried) await this.#pause();
    }
  }

  /** Skips the next pause, because the reader wants to see something else. */
  hurry() {
    this.#isHurried = true;
    this.#wake();
  }

  #pause() {
    return new Promise((resolve) => {
      this.#wake = () => resolve(null);
      setTimeout(resolve, PAUSE_MS);
    });
  }

  /** @returns {Promise<?Trouble>} */
  async #ask() {
    const query = currentQuery();
    // Built from the origin, because fetch refuses a URL with the credentials that a page's may hold.
    const url = new URL(`status.json?${new URLSearchParams(query)}`, location.origin + location.pathname);
    // The header asks for a plain 401. Otherwise the browser would hold the request, to ask for a password.
    const response = await fetch(url, {
      headers: { "X-Requested-With": "nextid" },
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (response.ok) {
      this.answer = { status: await response.json(), query, atMs: Date.now() };
      return null;
    }
    // The node's own errors are plain text. A proxy's page of HTML would only be noise.
    const isPlain = response.headers.get("Content-Type")?.startsWith("text/plain");
    const body = isPlain ? (await response.text()).slice(0, MOST_ERROR_CHARACTERS) : response.statusText;
    const kind = response.status === 401 ? "login" : response.status === 403 ? "forbidden" : "error";
    return { kind, text: `HTTP ${response.status} ${body}`.trim() };
  }
}
