// The table of tags, or what to do when it would be empty.

import { html } from "./dom.js";
import { alarmBadge, end, figureView, kind, nextId, rate, reserve, used, usedBar } from "./figures.js";
import { count, whole } from "./format.js";
import { command, name, tagLink } from "./parts.js";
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

/** @param {Status["user"]} user */
function firstTagView(user) {
  const isAdmin = user.role === "admin";
  return html(
    "div",
    { class: "card empty", "data-key": "first" },
    html("h3", {}, ...(isAdmin ? ["No tags yet"] : ["No tags that ", name(user.name), " may see"])),
    html(
      "p",
      {},
      `A tag is a named sequence of IDs. ${isAdmin ? "Make the first one" : "An admin can make one"} with redis-cli, or any Redis client:`,
    ),
    command("TAG CREATE order"),
    html("p", {}, "Then draw an ID from it:"),
    command("NEXTID order"),
  );
}

/** @param {string} filter */
function noMatchView(filter) {
  return html(
    "div",
    { class: "card empty", "data-key": "no match" },
    html("h3", {}, "No tag's name contains “", name(filter), "”"),
    html("p", {}, "A family's members are not listed. If this is a member's whole name, open ", tagLink(filter), "."),
    html("button", { type: "button", "data-action": "clear-filter" }, "Clear the filter"),
  );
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
  const order = tags.length < matching ? `Showing ${tags.length}: those` : "Those";
  return tags.length > 1 ? `${all}. ${order} with alarms first, then the busiest.` : `${all}.`;
}

/**
 * @param {Status} status
 * @param {string} filter
 */
export function tagsView({ tags, tag_count, user }, filter) {
  if (tag_count === 0) return firstTagView(user);
  if (tags.length === 0) return noMatchView(filter);
  const headings = COLUMNS.map(({ label, className }) => html("th", { scope: "col", class: className }, label));
  return html(
    "table",
    { class: "card", "aria-label": "Tags" },
    html("thead", {}, html("tr", {}, html("th", { scope: "col" }, "Tag"), ...headings)),
    html("tbody", {}, ...tags.map(rowView)),
  );
}
