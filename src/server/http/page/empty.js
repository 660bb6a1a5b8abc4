// What the page says in place of the table, when the user sees no tag.

import { html } from "./dom.js";
import { command, name } from "./parts.js";

/**
 * @import { Child } from "./dom.js"
 * @import { FirstSteps, Listener, Status } from "./types.js"
 */

/** @param {string} text */
function shellWord(text) {
  return /^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/**
 * The command line that connects to the listener.
 * @param {Listener} listener
 * @param {?string} user Null if no login is needed.
 * @param {boolean} needsPassword
 */
function redisCli({ host, port, path, tls }, user, needsPassword) {
  const address = path ? ["-s", path] : ["-h", host ?? location.hostname.replace(/^\[|\]$/g, ""), "-p", String(port)];
  const password = needsPassword ? ["--askpass"] : ["--pass", "any"];
  const login = user === null ? [] : ["--user", user, ...password];
  return ["redis-cli", ...address, ...(tls ? ["--tls"] : []), ...login].map(shellWord).join(" ");
}

/**
 * @param {FirstSteps} steps
 * @param {Status["user"]} user
 * @returns {Child[]}
 */
function stepsView({ commands, listener, needs_password }, user) {
  const login = needs_password || user.name !== "default" ? user.name : null;
  return [
    html("p", {}, `Connect with any Redis client${listener.is_local ? ", on this node's machine" : ""}:`),
    command(redisCli(listener, login, needs_password)),
    html("p", {}, commands.length > 1 ? "Then make the first tag, and draw an ID from it:" : "Then draw an ID:"),
    ...commands.map(command),
  ];
}

/**
 * @param {Status} status
 * @param {FirstSteps} steps
 */
export function emptyView({ user, stores, tags_are_known }, steps) {
  const card = (/** @type {Child[]} */ ...children) =>
    html("div", { class: "card empty", "data-key": "first" }, ...children);
  if (!tags_are_known) {
    return card(
      html("h3", {}, "The tags are not known yet"),
      html("p", {}, "A store has not answered since this node started. Its tags appear here when it does."),
    );
  }
  const hasTrouble = stores.some((store) => store.fault || store.in_doubt || store.in_roll_call);
  const otherwise = hasTrouble
    ? "None can be made until the store is in order."
    : "An admin can make one, with TAG CREATE or in the config file.";
  return card(
    html("h3", {}, ...(user.sees_all ? ["No tags yet"] : ["No tags that ", name(user.name), " may see"])),
    html("p", {}, "A tag is a named sequence of IDs. To see a member of a family, type its whole name in the filter."),
    ...(steps.commands.length > 0 ? stepsView(steps, user) : [html("p", {}, otherwise)]),
  );
}
