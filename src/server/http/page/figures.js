// A tag's figures in words. Its row and its own view both show these.

import { describe } from "./alarms.js";
import { html, svg } from "./dom.js";
import { FAR, compact, date, percent, span } from "./format.js";
import { badge } from "./parts.js";

/**
 * @import { Tag } from "./types.js"
 * @typedef {{value: string, note?: string | false, isBlank?: boolean}} Figure A blank one says why there is no figure.
 */

const PERIODS = { day: "daily", month: "monthly", year: "yearly" };

/**
 * Such as "segment · strict · daily".
 * @param {Tag} tag
 */
export function kind(tag) {
  return [tag.kind, tag.strict && "strict", tag.period && PERIODS[tag.period]].filter(Boolean).join(" · ");
}

/**
 * Whether it is a whole family. A member has its family's kind too.
 * @param {Tag} tag
 */
function isFamily(tag) {
  return tag.kind === "family" && !("family" in tag && tag.family !== null);
}

/** @param {Tag} tag */
export function alarmBadge({ severity, alarm }) {
  return severity && alarm && badge(severity, describe(alarm).label);
}

/**
 * @param {Tag} tag
 * @returns {Figure}
 */
export function rate(tag) {
  if (tag.rate === null) return { value: "Not shown", isBlank: true };
  return { value: `${compact(tag.rate)}/s`, isBlank: tag.rate === 0 };
}

/**
 * @param {Tag} tag
 * @returns {Figure}
 */
export function reserve(tag) {
  if (tag.strict) return { value: "Keeps none", isBlank: true };
  if (tag.reserve_ids === 0) return { value: "Empty", isBlank: true };
  const ids = `${compact(tag.reserve_ids)} ${tag.reserve_ids === 1 ? "ID" : "IDs"}`;
  return { value: ids, note: tag.reserve_seconds !== null && `lasts ${span(tag.reserve_seconds)}` };
}

/**
 * @param {Tag} tag
 * @returns {Figure}
 */
export function nextId(tag) {
  const note = tag.max !== null && `max ${tag.max}`;
  if (tag.alarm === "exhausted" && !isFamily(tag)) return { value: "None left", note, isBlank: true };
  if (tag.next_id !== null) return { value: tag.next_id, note };
  const why = {
    family: isFamily(tag) ? "One for each member" : "Not known",
    snowflake: "From the clock",
    segment: "Not known",
  };
  return { value: why[tag.kind], note, isBlank: true };
}

/**
 * @param {Tag} tag
 * @returns {Figure}
 */
export function used(tag) {
  const scope = [isFamily(tag) && "furthest member", tag.period && `this ${tag.period}`];
  return { value: tag.used_is_known ? percent(tag.used) : "Not known", note: scope.filter(Boolean).join(", ") };
}

/**
 * @param {Tag} tag
 * @returns {Figure}
 */
export function end(tag) {
  if (tag.period && tag.life_seconds === null) {
    const next = tag.alarm === "exhausted" && tag.period_ends_ms !== null && `next at ${date(tag.period_ends_ms, 0)}`;
    return { value: `Starts anew each ${tag.period}`, note: next, isBlank: true };
  }
  if (tag.alarm === "exhausted") return { value: isFamily(tag) ? "A member has ended" : "Has ended" };
  if (tag.forecast === "too_early") return { value: "Too early to say", isBlank: true };
  if (tag.forecast === "idle") return { value: "Idle, no forecast", isBlank: true };
  const seconds = tag.life_seconds;
  if (seconds === null) return { value: "No forecast", isBlank: true };
  return { value: `in ${span(seconds)}`, note: tag.ends_ms !== null && seconds <= FAR && date(tag.ends_ms, seconds) };
}

/** @param {Figure} figure */
export function figureView({ value, note, isBlank }) {
  return [
    html("div", { class: isBlank ? "value blank" : "value" }, value),
    note ? html("div", { class: "note" }, note) : null,
  ];
}

/**
 * The used share as a bar. It is SVG because the page's security policy allows no `style` attribute.
 * @param {Tag} tag
 */
export function usedBar(tag) {
  const level = tag.alarm === "exhausted" || tag.alarm === "near_end" ? tag.severity : "";
  const share = svg("rect", { width: `${(100 * tag.used).toFixed(1)}%`, height: "100%" });
  return svg("svg", { class: `bar ${level}`, "aria-hidden": "true" }, share);
}
