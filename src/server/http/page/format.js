// Numbers, spans and dates as people read them.

const DAY = 86400;
const YEAR = 365.25 * DAY;
/** @type {[string, number][]} */
const UNITS = [
  ["years", YEAR],
  ["days", DAY],
  ["h", 3600],
  ["min", 60],
];
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Beyond this many seconds, a span or a date says nothing more. */
export const FAR = 1000 * YEAR;

/**
 * Such as "3,004". A 64-bit number comes as a string.
 * @param {number | string} number
 */
export function whole(number) {
  return BigInt(number).toLocaleString("en");
}

/**
 * Such as "1.25M".
 * @param {number} number
 */
export function compact(number) {
  return number > 0 && number < 0.01 ? "< 0.01" : COMPACT.format(Math.round(number * 100) / 100);
}

/**
 * Such as "1 tag" or "2 tags".
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * A share from 0 to 1, rounded down as in the node's alarms. Only nothing is "0%".
 * @param {number} share
 */
export function percent(share) {
  if (share > 0 && share < 0.001) return "< 0.1%";
  // A round share, such as 1 - 0.9, can come out a little too small.
  return `${Math.floor(share * 1000 + 1e-11) / 10}%`;
}

/**
 * Such as "45 s" or "12 days".
 * @param {number} seconds
 */
export function span(seconds) {
  if (seconds > FAR) return "over 1,000 years";
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.round(Math.max(0, seconds) / size)} ${unit}`;
}

/**
 * The day in UTC, with the time if it is less than two days away.
 * @param {number} unixMs
 * @param {number} secondsAway
 */
export function date(unixMs, secondsAway) {
  const [day, time] = new Date(unixMs).toISOString().split("T");
  return secondsAway < 2 * DAY ? `${day} ${time.slice(0, 5)} UTC` : day;
}

/**
 * The time of day in UTC, as in the node's log.
 * @param {number} unixMs
 */
export function timeOfDay(unixMs) {
  return `${new Date(unixMs).toISOString().slice(11, 19)} UTC`;
}

/**
 * Gives a phrase of the node's a capital and a full stop.
 * @param {string} text
 */
export function sentence(text) {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;
}
