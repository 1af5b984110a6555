// Lines over time. The drawing is stretched to fit, and its labels are ordinary text beside it.

import { h, svg } from "../core/dom.js";
import { clock, UNKNOWN } from "../core/format.js";

/** @typedef {[label: string, pick: (sample: Api.Sample) => number | undefined]} Series */
/**
 * What the plots of a page share. `pointed` is the time whose values their legends show.
 * @typedef {{ samples: Api.Sample[], pointed?: number, point: (time?: number) => void }} Timeline
 */

const WIDTH = 1000;
const HEIGHT = 100;
const MIN_SPAN = 60_000;

/**
 * A round number that is at least `value`, and has a round half.
 * @param {number} value
 * @param {number} base 1024 for bytes.
 */
function ceiling(value, base) {
  const unit = base ** Math.max(Math.floor(Math.log(value) / Math.log(base)), 0);
  const scale = unit * 10 ** Math.floor(Math.log10(value / unit));
  const round = scale * ([1, 2, 3, 4, 6, 8].find((step) => step * scale >= value) ?? 10);
  return round / unit === 1000 ? unit * base : round;
}

/**
 * @param {Timeline} timeline
 * @param {object} terms
 * @param {string} terms.title
 * @param {Series[]} terms.series
 * @param {(value: number) => string} terms.show
 * @param {number} [terms.least] The axis reaches at least this far.
 * @param {number} [terms.base]
 */
export function plot({ samples, pointed, point }, { title, series, show, least = 1, base = 1000 }) {
  const end = samples.at(-1)?.time ?? Date.now();
  const start = Math.min(samples[0]?.time ?? end, end - MIN_SPAN);
  const values = series.map(([, pick]) => samples.map(pick));
  const most = Math.max(...values.flat().map((value) => value ?? 0));
  const top = most > least ? ceiling(most, base) : least;
  const x = (/** @type {number} */ time) => (((time - start) / (end - start)) * WIDTH).toFixed(1);
  const y = (/** @type {number} */ value) => (HEIGHT - (value / top) * HEIGHT).toFixed(1);

  const lines = values.map((line, index) => {
    /** @type {string[][]} */
    const stretches = [];
    samples.forEach(({ time }, at) => {
      const value = line[at];
      if (value === undefined) return;
      if (line[at - 1] === undefined) stretches.push([]);
      stretches.at(-1)?.push(`${x(time)} ${y(value)}`);
    });
    /** @param {string | undefined} corner */
    const below = (corner) => `${corner?.split(" ")[0]} ${HEIGHT}`;
    const area = stretches.map((it) => `M${below(it[0])}L${it.join("L")}L${below(it.at(-1))}z`).join("");
    // A stretch of one sample becomes a dot.
    const stroke = stretches.map((it) => `M${it.join("L")}h0`).join("");
    return svg(
      "g",
      { class: `series-${index}` },
      index === 0 && svg("path", { class: "area", d: area }),
      svg("path", { class: "line", d: stroke }),
    );
  });

  const found = samples.findIndex(({ time }) => time === pointed);
  const at = found < 0 ? samples.length - 1 : found;
  const legend = series.map(([label], index) => {
    const value = values[index]?.[at];
    return h(
      "span",
      { class: `series-${index}` },
      label,
      " ",
      h("b", {}, value === undefined ? UNKNOWN : show(value)),
    );
  });

  /** @param {PointerEvent & { currentTarget: Element }} event */
  const onpointermove = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    const time = start + ((clientX - left) / width) * (end - start);
    point(samples.find((sample) => sample.time >= time)?.time);
  };
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) point(samples[Math.max(at + step, 0)]?.time);
  };
  const leave = () => point(undefined);
  const drawing = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      tabindex: 0,
      "aria-label": `${title}: at most ${show(most)}. The left and right arrows move through time.`,
      ...{ onpointermove, onkeydown, onpointerleave: leave, onblur: leave },
    },
    svg("path", { class: "rules", d: [0, 0.5, 1].map((part) => `M0 ${part * HEIGHT}H${WIDTH}`).join("") }),
    lines.reverse(),
    found >= 0 && pointed && svg("path", { class: "pointer", d: `M${x(pointed)} 0V${HEIGHT}` }),
  );
  /** @type {(kind: string, labels: string[]) => HTMLElement} */
  const axis = (kind, labels) =>
    h(
      "div",
      { class: kind, "aria-hidden": "true" },
      labels.map((label) => h("span", {}, label)),
    );
  return h(
    "figure",
    { class: "card plot" },
    h(
      "figcaption",
      {},
      h("h2", {}, title),
      h("div", { class: "legend" }, found >= 0 && pointed && clock(pointed), legend),
    ),
    axis("y-axis", [top, top / 2, 0].map(show)),
    drawing,
    axis("x-axis", [start, (start + end) / 2, end].map(clock)),
  );
}
