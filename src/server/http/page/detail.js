// How is this tag doing? One tag's alarms, figures and settings.

import { linkTo } from "./address.js";
import { alarmView } from "./alarms.js";
import { html } from "./dom.js";
import { alarmBadge, end, figureView, kind, nextId, rate, reserve, used, usedBar } from "./figures.js";
import { compact, sentence, whole } from "./format.js";
import { badge, facts, name, tagLink } from "./parts.js";
import { peak, plot } from "./plots.js";

/**
 * @import { Child } from "./dom.js"
 * @import { Answer } from "./poll.js"
 * @import { Detail, Status } from "./types.js"
 */

/**
 * @param {string} heading
 * @param {Child[]} children
 */
function panel(heading, ...children) {
  return html("section", { class: "card panel", "data-key": heading }, html("h3", {}, heading), ...children);
}

/** @param {string} tagName */
function historyView(tagName) {
  const top = peak(tagName);
  if (top === 0) return html("p", { class: "note" }, "A plot appears here when this page sees the tag issue IDs.");
  const labels = ["1 min ago", `peak ${compact(top)}/s`, "now"].map((label) => html("span", {}, label));
  return html("div", { "data-key": "history" }, plot(tagName), html("div", { class: "axis note" }, ...labels));
}

/** @param {Detail} tag */
function subtitleView(tag) {
  const what = tag.family ? ["member of ", tagLink(tag.family)] : [kind(tag)];
  return html("p", { class: "quiet" }, alarmBadge(tag) ?? badge("ok", "No alarm of its own"), " ", ...what);
}

/**
 * The alarms of the tag, of its family and of its stores.
 * @param {Detail} tag
 * @param {Status} status
 */
function ownAlarmsView(tag, { alarms }) {
  const names = [tag.name, tag.family];
  const own = alarms.filter((alarm) =>
    alarm.tag === null ? tag.stores.includes(alarm.store ?? "") : names.includes(alarm.tag),
  );
  // The node sends only the most pressing alarms, and this tag's may not be among them.
  const unlisted = own.some((alarm) => alarm.tag !== null) ? null : tag.warning;
  return html(
    "ol",
    { class: "alarms" },
    ...own.map((alarm) => alarmView(alarm, name)),
    unlisted && html("li", { class: `alarm card ${tag.severity}` }, sentence(unlisted)),
  );
}

/**
 * @param {Detail} tag
 * @param {Status} status
 */
function knownTagView(tag, status) {
  const isSnowflake = tag.kind === "snowflake";
  // A member's traffic is its family's, which the user may not see.
  const hasTraffic = tag.rate !== null;
  const origin = `This node's config file ${tag.declared ? "declares" : "doesn't declare"} this ${tag.kind === "family" ? "family" : "tag"}.`;
  return [
    ownAlarmsView(tag, status),
    html(
      "div",
      { class: "tiles" },
      panel("Next ID", ...figureView(nextId(tag))),
      panel("Used", ...figureView(used(tag)), usedBar(tag)),
      panel("Ends", ...figureView(end(tag))),
      panel("Reserve", ...figureView(reserve(tag))),
    ),
    html(
      "div",
      { class: "columns" },
      panel(
        tag.family && hasTraffic ? "The whole family, on this node" : "On this node",
        ...(hasTraffic ? figureView({ ...rate(tag), note: "average over about a minute" }) : []),
        hasTraffic && historyView(tag.name),
        facts("pairs", [
          ["IDs issued since the node started", tag.issued !== null && whole(tag.issued)],
          ["Requests that had to wait", tag.waits !== null && whole(tag.waits)],
          [tag.stores.length === 1 ? "Store" : "Stores", tag.stores.join(", ")],
          [isSnowflake ? "Mark, in Unix ms" : "Mark in the store", tag.mark],
          ["Worker number", tag.worker !== null && String(tag.worker)],
          ["Ahead of the clock", isSnowflake && `${whole(tag.drift_ms)} ms`],
        ]),
      ),
      panel(
        "Settings",
        facts(
          "pairs settings",
          tag.settings.map(([key, value]) => [key, String(value)]),
        ),
        html("p", { class: "note" }, origin),
      ),
    ),
  ];
}

/**
 * @param {string} tagName
 * @param {Answer} answer
 */
export function detailView(tagName, { status, query }) {
  const isAnswered = query.tag === tagName;
  const tag = isAnswered ? status.detail : null;
  const hint = status.stores.some((store) => store.fault) && " It may be in a store that is down.";
  const missing = () =>
    html(
      "div",
      { class: "card empty", "data-key": "missing" },
      html("h3", {}, "No such tag"),
      html("p", {}, "This node knows no tag of this name that ", name(status.user.name), " may see.", hint),
    );
  return [
    html(
      "div",
      { class: "detail-head", "data-key": "head" },
      html("a", { href: linkTo({ tag: "" }) }, html("span", { "aria-hidden": "true" }, "← "), "All tags and alarms"),
      html("h2", { id: "tag-name", tabindex: -1 }, name(tagName)),
      tag && subtitleView(tag),
    ),
    ...(tag
      ? knownTagView(tag, status)
      : [isAnswered ? missing() : html("p", { class: "quiet" }, "Waiting for the node.")]),
  ];
}
