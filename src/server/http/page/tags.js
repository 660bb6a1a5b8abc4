// The table of tags, or what to do when it would be empty.

import { html } from "./dom.js";
import { emptyView } from "./empty.js";
import { alarmBadge, end, figureView, kind, nextId, rate, reserve, used, usedBar } from "./figures.js";
import { count, sentence, whole } from "./format.js";
import { name, tagLink } from "./parts.js";
import { plot } from "./plots.js";

/**
 * @import { Child } from "./dom.js"
 * @import { Status, Tag } from "./types.js"
 */

/** @type {{label: string, className: string, cell: (tag: Tag) => Child[]}[]} */
const COLUMNS = [
  { label: "Rate", className: "rate", cell: (tag) => [html("div", {}, ...figureView(rate(tag)), plot(tag.name))] },
  { label: "Reserve", className: "reserve", cell: (tag) => figureView(reserve(tag)) },
  { label: "Next ID", className: "next", cell: (tag) => figureView(nextId(tag)) },
  { label: "Used", className: "used", cell: (tag) => [...figureView({ value: used(tag).value }), usedBar(tag)] },
  { label: "Ends", className: "ends", cell: (tag) => figureView(end(tag)) },
];

/** @param {Tag} tag */
function rowView(tag) {
  return html(
    "tr",
    { "data-key": tag.name },
    html("th", { scope: "row" }, tagLink(tag.name), " ", alarmBadge(tag), html("div", { class: "note" }, kind(tag))),
    ...COLUMNS.map(({ label, className, cell }) => html("td", { class: className, "data-label": label }, ...cell(tag))),
  );
}

/**
 * @param {string} filter
 * @param {Status} status
 */
function noMatchView(filter, { member, tags_are_known }) {
  return html(
    "div",
    { class: "card empty", "data-key": "no match" },
    html("h3", {}, "No tag's name contains “", name(filter), "”"),
    !tags_are_known && html("p", {}, "It may be in a store that has not answered since this node started."),
    member === null && html("p", {}, "A family's members are not listed. To see one, type its whole name."),
    html("button", { type: "button", "data-action": "clear-filter" }, "Clear the filter"),
  );
}

/**
 * A link to the member that the filter names, whatever else matches.
 * @param {Status} status
 */
export function memberView({ member }) {
  return member !== null && html("p", { class: "card member" }, "Open the member ", tagLink(member), ".");
}

/**
 * How many tags the table holds, and in which order.
 * @param {Status} status
 * @param {string} filter
 */
export function shownText({ tags, matching, tag_count }, filter) {
  if (tag_count === 0) return "";
  const all = filter
    ? `${whole(matching)} of ${count(tag_count, "tag")} ${matching === 1 ? "matches" : "match"}`
    : count(tag_count, "tag");
  if (tags.length <= 1) return `${all}.`;
  const isNamed = tags[0].name.toLowerCase() === filter.toLowerCase();
  const order = `${isNamed ? "that very name first, then those with alarms" : "those with alarms first"}, then the busiest`;
  return `${all}. ${sentence(tags.length < matching ? `Showing ${tags.length}: ${order}` : order)}`;
}

/**
 * @param {Status} status
 * @param {string} filter
 */
export function tagsView(status, filter) {
  const { tags, first_steps } = status;
  if (first_steps && !filter) return emptyView(status, first_steps);
  if (tags.length === 0) return noMatchView(filter, status);
  const headings = COLUMNS.map(({ label, className }) => html("th", { scope: "col", class: className }, label));
  return html(
    "table",
    { class: "card", "aria-label": "Tags" },
    html("thead", {}, html("tr", {}, html("th", { scope: "col" }, "Tag"), ...headings)),
    html("tbody", {}, ...tags.map(rowView)),
  );
}
