// Is anything wrong? The top of the page and the tab's title answer that.

import { html } from "./dom.js";
import { count, span, timeOfDay } from "./format.js";
import { icon } from "./parts.js";

/**
 * @import { Answer, Trouble } from "./poll.js"
 * @import { Level, Status } from "./types.js"
 * @typedef {{level: Level, headline: string, text: string}} Verdict
 */

/** @type {Record<Level, string>} */
const TITLE_SIGNS = { ok: "✓", warning: "▲", critical: "✖", unknown: "?" };

/** @type {Record<Trouble["kind"], Verdict>} */
const TROUBLES = {
  silent: {
    level: "critical",
    headline: "No answer from this node",
    text: "It may be down, or out of reach from here. Check its process and its log, or open another node's page. This page keeps trying.",
  },
  error: {
    level: "critical",
    headline: "No figures from this node",
    text: "The node, or a proxy in front of it, answers with an error. This page keeps trying.",
  },
  login: {
    level: "unknown",
    headline: "Sign in again",
    text: "The node is up, but refuses your name or password, which may have changed. This page has stopped asking.",
  },
  forbidden: {
    level: "unknown",
    headline: "No permission",
    text: "You may not see this node's figures. This page has stopped asking.",
  },
};

/**
 * @param {Status | undefined} status
 * @param {?Trouble} trouble
 * @returns {Verdict}
 */
export function judge(status, trouble) {
  if (trouble) return TROUBLES[trouble.kind];
  if (!status) return { level: "unknown", headline: "Loading", text: "Waiting for this node's first answer." };
  const { critical, warning } = status.alarm_counts;
  const tags = status.tags_are_known ? count(status.tag_count, "tag") : "the tags that are known so far";
  const scope = `${tags} and ${count(status.stores.length, "store")}, as this node sees them.`;
  if (critical + warning === 0) {
    return { level: "ok", headline: "All is well", text: status.tag_count ? `No alarms among ${scope}` : "No alarms." };
  }
  const counts = [critical && count(critical, "critical alarm"), warning && count(warning, "warning")];
  return {
    level: critical ? "critical" : "warning",
    headline: counts.filter(Boolean).join(", "),
    text: `Among ${scope}`,
  };
}

/**
 * The verdict comes first, since a tab shows only the start of its title.
 * @param {Verdict} verdict
 * @param {string} tag
 */
export function title({ level, headline }, tag) {
  return [`${TITLE_SIGNS[level]} ${headline}`, tag, `nextid ${location.host}`].filter(Boolean).join(" · ");
}

/**
 * Its key makes a new verdict replace the old one, even while that is selected.
 * @param {Verdict} verdict
 * @param {?Trouble} trouble
 */
export function verdictView({ level, headline, text }, trouble) {
  const isRefused = trouble?.kind === "login" || trouble?.kind === "forbidden";
  return html(
    "div",
    { class: `verdict ${level}`, "data-key": headline },
    icon(level),
    html(
      "div",
      {},
      html("h2", {}, headline),
      html("p", {}, text),
      trouble?.text && trouble.kind !== "login" ? html("p", {}, html("samp", {}, trouble.text)) : null,
      isRefused &&
        html("button", { type: "button", "data-action": "reload" }, trouble.kind === "login" ? "Sign in" : "Try again"),
    ),
  );
}

/**
 * Which node this is, and who is looking.
 * @param {Status | undefined} status
 * @param {boolean} isLive
 */
export function nodeView(status, isLive) {
  const facts = status && [
    `version ${status.version}`,
    isLive && `up ${span(status.uptime_ms / 1000)}`,
    isLive && count(status.connections, "connection"),
    `${status.user.name} (${status.user.role})`,
    isLive && `updated ${timeOfDay(status.now_ms)}`,
  ];
  return [
    html("h1", {}, "nextid ", html("span", {}, location.host)),
    html("ul", { class: "quiet" }, ...(facts ?? []).map((fact) => fact && html("li", {}, fact))),
  ];
}

/**
 * A strip that stays in sight, for as long as something on the page is not live.
 * @param {?Answer} answer
 * @param {?Trouble} trouble
 * @param {boolean} hasSelection
 */
export function noticeView(answer, trouble, hasSelection) {
  if (answer && trouble) {
    const age = span((Date.now() - answer.atMs) / 1000);
    const text = `Not live: these figures are ${age} old, from ${timeOfDay(answer.status.now_ms)}.`;
    return html("p", { class: "stale-notice", "data-key": age }, text);
  }
  return hasSelection && html("p", { class: "selection-notice" }, "Selected text is not updated.");
}
