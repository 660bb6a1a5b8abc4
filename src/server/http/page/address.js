// What the reader asked to see. It lives in the URL's fragment, so each view can be linked to.

/** @typedef {{filter: string, tag: string}} Query An empty `tag` is the overview. */

/** @returns {Query} */
export function currentQuery() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  return { filter: fragment.get("filter") ?? "", tag: fragment.get("tag") ?? "" };
}

/**
 * A link to the present view, with some of it changed.
 * @param {Partial<Query>} change
 */
export function linkTo(change) {
  const pairs = Object.entries({ ...currentQuery(), ...change }).filter(([, value]) => value);
  return `#${new URLSearchParams(pairs)}`;
}
