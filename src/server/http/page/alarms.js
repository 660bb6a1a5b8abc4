// What should I do? Each alarm says what is wrong, and the action to take.

import { html } from "./dom.js";
import { sentence, whole } from "./format.js";
import { badge, command, name, tagLink } from "./parts.js";

/** @import { Alarm, AlarmKind, Status } from "./types.js" */

/** How many alarms are shown before the reader asks for the rest. */
const FIRST = 5;

/** @type {Record<AlarmKind, {label: string, predicate: string}>} */
const KINDS = {
  halted: { label: "Halted", predicate: "is halted" },
  in_doubt: { label: "In doubt", predicate: "is in doubt" },
  store_in_doubt: { label: "Store in doubt", predicate: "is in doubt" },
  exhausted: { label: "Exhausted", predicate: "is exhausted" },
  failing: { label: "Failing", predicate: "is failing" },
  store_down: { label: "Store down", predicate: "is down" },
  not_ready: { label: "Not ready", predicate: "is not ready" },
  quota: { label: "Near its quota", predicate: "nears its quota" },
  member_limit: { label: "Limit on members", predicate: "is short of room for members" },
  reserve_low: { label: "Reserve low", predicate: "is low on reserve" },
  near_end: { label: "Near its end", predicate: "nears its end" },
  unskipped: { label: "No failover skip", predicate: "would not skip at a failover" },
  ahead_of_clock: { label: "Ahead of the clock", predicate: "is ahead of the clock" },
};

/**
 * The page can outlive an upgrade of its node, and so meet a kind that it doesn't know.
 * @param {AlarmKind} kind
 */
export function describe(kind) {
  return KINDS[kind] ?? { label: kind, predicate: "needs attention" };
}

/**
 * @param {Alarm} alarm
 * @param {(tag: string) => Node} showTag
 */
export function alarmView({ severity, kind, tag, store, text, action, command: toType }, showTag) {
  const subject = tag !== null ? [showTag(tag)] : store !== null ? ["Store ", name(store)] : ["This node"];
  const blank = toType?.match(/ (<[a-z]+>)$/)?.[1];
  return html(
    "li",
    { class: `alarm card ${severity}`, "data-key": JSON.stringify([kind, tag, store]) },
    html(
      "div",
      {},
      html(
        "h3",
        {},
        badge(severity, severity === "critical" ? "Critical" : "Warning"),
        " ",
        ...subject,
        ` ${describe(kind).predicate}`,
      ),
      html("p", { class: "quiet" }, sentence(text)),
    ),
    html(
      "div",
      { class: "action" },
      html("p", {}, html("b", {}, "What to do: "), action),
      toType && command(toType),
      toType &&
        html(
          "div",
          { class: "note" },
          `At redis-cli's prompt, as an admin${blank ? `, with a number in place of ${blank}` : ""}.`,
        ),
    ),
  );
}

/**
 * @param {Status} status
 * @param {boolean} showsAll
 */
export function alarmsView({ alarms, alarm_counts }, showsAll) {
  if (alarms.length === 0) return [];
  const shown = showsAll ? alarms : alarms.slice(0, FIRST);
  const total = alarm_counts.critical + alarm_counts.warning;
  const toggle = { type: "button", "data-action": "toggle-alarms", "aria-expanded": String(showsAll) };
  return [
    html("h2", { class: "unseen" }, "Alarms"),
    html("ol", { class: "alarms" }, ...shown.map((alarm) => alarmView(alarm, tagLink))),
    alarms.length > FIRST &&
      html(
        "p",
        { class: "more quiet" },
        html("button", toggle, showsAll ? "Show fewer" : `Show ${alarms.length - FIRST} more`),
        `The ${shown.length} most pressing of ${whole(total)} alarms.`,
      ),
  ];
}
