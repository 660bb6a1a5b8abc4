// Small pieces that several views use.

import { linkTo } from "./address.js";
import { html, svg } from "./dom.js";

/**
 * @import { Child } from "./dom.js"
 * @import { Level } from "./types.js"
 */

const CIRCLE = "M12 2.5a9.5 9.5 0 1 0 0 19a9.5 9.5 0 0 0 0-19z";
/** @type {Record<Level, string>} Each level has a shape of its own, so that colour is never the only sign. */
const ICONS = {
  ok: `${CIRCLE}M7.8 12.3l2.9 2.9l5.5-6`,
  warning: "M12 3L22.3 20.5H1.7zM12 10v4.5M12 17.4v.1",
  critical: "M8 2.5h8l5.5 5.5v8L16 21.5H8L2.5 16V8zM8.8 8.8l6.4 6.4M15.2 8.8l-6.4 6.4",
  unknown: `${CIRCLE}M9.2 9.5a2.8 2.8 0 1 1 4.2 2.4c-.9.6-1.4 1-1.4 2M12 17v.1`,
};
const COPIED_MS = 2000;

/** @type {{text: string, atMs: number}} */
let lastCopy = { text: "", atMs: 0 };

/** @param {Level} level */
export function icon(level) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[level] }));
}

/**
 * A state, in a word. Its key makes a change of state replace it, even while it is selected.
 * @param {Level} level
 * @param {string} text
 */
export function badge(level, text) {
  return html("span", { class: `badge ${level}`, "data-key": text }, icon(level), text);
}

/**
 * A name that a user chose. `bdi` keeps right-to-left letters from reordering the text around it.
 * @param {string} text
 */
export function name(text) {
  return html("bdi", { class: "name" }, text);
}

/** @param {string} tag */
export function tagLink(tag) {
  return html("a", { href: linkTo({ tag }), draggable: "false" }, name(tag));
}

/**
 * A list of labelled values. Those without a value are left out.
 * @param {string} className
 * @param {[string, Child][]} pairs
 */
export function facts(className, pairs) {
  const items = pairs.filter(([, value]) => value);
  return html(
    "dl",
    { class: className },
    ...items.map(([label, value]) => html("div", { "data-key": label }, html("dt", {}, label), html("dd", {}, value))),
  );
}

/**
 * A command for redis-cli, with a button that copies it.
 * @param {string} text
 */
export function command(text) {
  const isCopied = lastCopy.text === text && Date.now() - lastCopy.atMs < COPIED_MS;
  return html(
    "div",
    { class: "command" },
    html("code", {}, text),
    html(
      "button",
      { type: "button", "data-action": "copy", "aria-label": `Copy ${text}` },
      isCopied ? "Copied" : "Copy",
    ),
  );
}

/**
 * Copies the command beside a button, and says whether that worked. If not, it is left selected.
 * `navigator.clipboard` would not do: browsers offer it only over HTTPS and on localhost.
 * @param {Element} button
 */
export function copyCommand(button) {
  const code = /** @type {Element} */ (button.previousElementSibling);
  getSelection()?.selectAllChildren(code);
  if (!document.execCommand("copy")) return false;
  getSelection()?.removeAllRanges();
  lastCopy = { text: code.textContent, atMs: Date.now() };
  return true;
}
