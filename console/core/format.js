// Numbers and times, for people.

export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null | undefined} value */
export const count = (value) => (value == null ? UNKNOWN : whole.format(value));

/** @param {number} value */
export const brief = (value) => compact.format(Math.round(value * 100) / 100);

/** @param {number} ratio */
export const percent = (ratio) => `${whole.format(ratio * 100)}%`;

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number | null | undefined} bytes */
export function size(bytes) {
  if (bytes == null) return UNKNOWN;
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const value = bytes / 1024 ** power;
  return `${(power && value < 100 ? rounded : whole).format(value)} ${units[power]}`;
}

/** @type {[string, number][]} */
const TIME_UNITS = [
  ["years", 365 * 86_400_000],
  ["days", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const [unit, length] = TIME_UNITS.find(
    ([, length]) => milliseconds >= length * (length > 1000 ? 2 : 1),
  ) ?? ["ms", 1];
  const value = milliseconds / length;
  return `${(value >= 10 ? whole : rounded).format(length > 1 ? Math.round(value * 10) / 10 : value)} ${unit}`;
}

/**
 * In the browser's time zone, as `<input type="datetime-local">` takes it.
 * @param {number} time
 */
export function localTime(time) {
  const shifted = new Date(time - new Date(time).getTimezoneOffset() * 60_000);
  return Number.isNaN(shifted.getTime()) ? String(time) : shifted.toISOString().slice(0, -1);
}

/** @param {number} time */
export const timestamp = (time) => (time < 0 ? UNKNOWN : localTime(time).replace("T", " "));

/** @param {number} time */
export const clock = (time) => localTime(time).slice(11, 19);

/**
 * As in "0–3, 7".
 * @param {number[]} numbers In rising order.
 */
export function ranges(numbers) {
  const starts = numbers.filter((number, at) => numbers[at - 1] !== number - 1);
  const ends = numbers.filter((number, at) => numbers[at + 1] !== number + 1);
  return starts.map((start, at) => (start === ends[at] ? start : `${start}–${ends[at]}`)).join(", ");
}

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number | null | undefined} measure
 */
export const total = (items, measure) => items.reduce((sum, item) => sum + (measure(item) ?? 0), 0);
