// Polls status.json and draws it. Text reaches the page only through `append`, never as markup.

/**
 * @typedef {{name: string, kind: string, strict: boolean, issued: number, reserve_ids: number,
 *   used: number, reserve_seconds: ?number, life_seconds: ?number, warning: ?string}} Tag
 * @typedef {{name: string, id: ?string, stripe: ?string, failures: number, fault: ?string}} Store
 * @typedef {{version: string, ready: boolean, uptime_ms: number, connections: number,
 *   stores: Store[], matching: number, warned: number, tags: Tag[]}} Status
 * @typedef {{issued: number, atMs: number, rates: number[]}} Trace
 */

const POLL_MS = 1000;
const POINTS = 60;
const MOST_WARNINGS = 10;
const SVG = "http://www.w3.org/2000/svg";
/** @type {[string, number][]} */
const UNITS = [["years", 31557600], ["days", 86400], ["h", 3600], ["min", 60], ["s", 1]];

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
/** @type {Map<string, Trace>} */
let traces = new Map();

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} name
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(name, className, ...children) {
  const made = Object.assign(document.createElement(name), { className });
  made.append(...children);
  return made;
}

/** @param {?number} seconds */
function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds > 1000 * UNITS[0][1]) return "> 1000 years";
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS[4];
  return `${Math.round(seconds / size)} ${unit}`;
}

/** @param {number[]} rates */
function plot(rates) {
  const top = Math.max(1, ...rates);
  const points = rates.map((rate, at) => `${(POINTS - rates.length + at) * 3},${22 - (20 * rate) / top}`);
  const line = document.createElementNS(SVG, "polyline");
  line.setAttribute("points", points.join(" "));
  const svg = document.createElementNS(SVG, "svg");
  svg.append(line);
  return svg;
}

/**
 * @param {Tag} tag
 * @param {number} atMs
 * @returns {Trace}
 */
function trace({ name, issued }, atMs) {
  const old = traces.get(name);
  // A restart sets the counts back.
  if (!old || atMs <= old.atMs || issued < old.issued) return { issued, atMs, rates: [] };
  const rate = (1000 * (issued - old.issued)) / (atMs - old.atMs);
  return { issued, atMs, rates: [...old.rates, rate].slice(-POINTS) };
}

/** @param {Tag} tag */
function tagRow(tag) {
  const rates = traces.get(tag.name)?.rates ?? [];
  const figures = [
    rates.length ? compact.format(rates[rates.length - 1]) : "–",
    tag.strict ? duration(null) : compact.format(tag.reserve_ids),
    duration(tag.reserve_seconds),
    `${(100 * tag.used).toFixed(1)}%`,
    duration(tag.life_seconds),
  ];
  const kind = tag.strict && tag.kind === "segment" ? "strict" : tag.kind;
  const words = [tag.name, kind, plot(rates)].map((cell) => element("td", "", cell));
  return element("tr", tag.warning ? "bad" : "", ...words, ...figures.map((cell) => element("td", "number", cell)));
}

/** @param {Store} store */
function storeRow({ name, id, stripe, failures, fault }) {
  const words = [name, fault ? "down" : "up", id ?? "–", stripe ?? "–"].map((cell) => element("td", "", cell));
  return element("tr", fault ? "bad" : "", ...words, element("td", "number", String(failures)));
}

/** @param {string[]} warnings */
function warn(warnings) {
  const list = byId("warnings");
  // Screen readers announce every change here.
  if (list.textContent !== warnings.join("")) list.replaceChildren(...warnings.map((text) => element("li", "", text)));
}

/** @param {Status} status */
function draw(status) {
  const { version, ready, uptime_ms, connections, stores, tags, matching, warned } = status;
  traces = new Map(tags.map((tag) => [tag.name, trace(tag, uptime_ms)]));
  warn([
    ...(ready ? [] : ["This node is not ready: it is warming up or shutting down."]),
    ...stores.filter((store) => store.fault).map((store) => `Store ${store.name}: ${store.fault}`),
    ...tags.filter((tag) => tag.warning).slice(0, MOST_WARNINGS).map((tag) => `${tag.name}: ${tag.warning}`),
    ...(warned > MOST_WARNINGS ? [`${warned - MOST_WARNINGS} more tags have warnings.`] : []),
  ]);
  byId("summary").textContent = `${version} · up ${duration(uptime_ms / 1000)} · connections: ${connections}`;
  byId("shown").textContent = `${tags.length} of ${matching.toLocaleString("en")}, with warnings and the busiest first`;
  byId("stores").replaceChildren(...stores.map(storeRow));
  byId("tags").replaceChildren(...tags.map(tagRow));
}

async function poll() {
  // Built from the origin, because fetch refuses a URL with the credentials that a page's may hold.
  const url = new URL(`status.json?${new URLSearchParams({ filter: filter.value })}`, location.origin + location.pathname);
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(15 * POLL_MS) });
    if (!response.ok) throw new Error(await response.text());
    draw(await response.json());
  } catch (error) {
    warn([`The node is not answering, and these figures are old. ${error}`]);
  }
  setTimeout(poll, POLL_MS);
}

poll();
