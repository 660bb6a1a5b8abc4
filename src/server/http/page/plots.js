// Plots of each tag's rate over the last minute. The node keeps no history, so this is what the page has seen.

import { svg } from "./dom.js";

/**
 * @import { Status } from "./types.js"
 * @typedef {{atMs: number, issued: number}} Sample `atMs` is the node's uptime.
 */

const WINDOW_MS = 60000;
/** Answers come faster while the reader types, and a rate over so short a span is noise. */
const LEAST_STEP_MS = 500;
/** Tags that the filter hides keep their samples, up to this many tags. */
const MOST_TAGS = 2000;
const [WIDTH, HEIGHT] = [600, 100];

/** @type {Map<string, Sample[]>} The tag that was seen longest ago comes first. */
const samplesByTag = new Map();
let uptimeMs = 0;

/**
 * Takes a sample of each tag in an answer.
 * @param {Status} status
 */
export function record(status) {
  const hasRestarted = status.uptime_ms < uptimeMs;
  if (hasRestarted) samplesByTag.clear();
  uptimeMs = status.uptime_ms;
  for (const { name, issued } of status.detail ? [...status.tags, status.detail] : status.tags) {
    if (issued === null) continue;
    let samples = samplesByTag.get(name) ?? [];
    const last = samples.at(-1);
    if (last && issued < last.issued) samples = [];
    if (!last || uptimeMs - last.atMs >= LEAST_STEP_MS) samples.push({ atMs: uptimeMs, issued });
    while (samples.length > 2 && samples[1].atMs < uptimeMs - WINDOW_MS) samples.shift();
    samplesByTag.delete(name);
    samplesByTag.set(name, samples);
  }
  for (const name of [...samplesByTag.keys()].slice(0, -MOST_TAGS)) samplesByTag.delete(name);
}

/**
 * The IDs a second between each two samples.
 * @param {string} name
 */
function rates(name) {
  const samples = samplesByTag.get(name) ?? [];
  return samples.slice(1).map((to, index) => {
    const from = samples[index];
    return { fromMs: from.atMs, toMs: to.atMs, rate: (1000 * (to.issued - from.issued)) / (to.atMs - from.atMs) };
  });
}

/**
 * The highest rate in a tag's plot, which is its top edge.
 * @param {string} name
 */
export function peak(name) {
  return Math.max(0, ...rates(name).map(({ rate }) => rate));
}

/**
 * A tag's plot, from zero to its peak. An idle tag has only the baseline.
 * @param {string} name
 */
export function plot(name) {
  const top = peak(name);
  const x = (/** @type {number} */ atMs) => Math.round(WIDTH * Math.max(0, 1 - (uptimeMs - atMs) / WINDOW_MS));
  const y = (/** @type {number} */ rate) => Math.round(HEIGHT * (1 - rate / top));
  const steps = top > 0 ? rates(name) : [];
  const line = steps.map(({ toMs, rate }) => `${x(toMs)},${y(rate)}`);
  const [first, last] = [steps[0], steps[steps.length - 1]];
  const points = first && `${x(first.fromMs)},${y(first.rate)} ${line.join(" ")}`;
  return svg(
    "svg",
    { class: "plot", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    points ? svg("polygon", { points: `${x(first.fromMs)},${HEIGHT} ${points} ${x(last.toMs)},${HEIGHT}` }) : null,
    points ? svg("polyline", { points }) : null,
  );
}
