// A table that sorts and pages in the browser, so that 10,000 rows cost no more to draw than 50.

import { h, svg } from "../core/dom.js";
import { count } from "../core/format.js";
import { button } from "./forms.js";

/** @import { Children } from "../core/dom.js" */
/** @import { View } from "../core/view.js" */
/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Children} cell
 * @property {(row: T) => string | number | null | undefined} [by] What it is sorted by.
 * @property {string} [kind] A class: `number`, `grow`, `mono` or `actions`.
 */

const PAGE_ROWS = 50;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * A column of numbers.
 * @template T
 * @param {string} title
 * @param {(row: T) => number | null | undefined} by
 * @param {(value: number | null | undefined) => Children} [show]
 * @returns {Column<T>}
 */
export const numbers = (title, by, show = count) => ({
  title,
  by,
  cell: (row) => show(by(row)),
  kind: "number",
});

/**
 * A column of numbers, each with a bar for its share of `most`.
 * @template T
 * @param {string} title
 * @param {(row: T) => number | null | undefined} by
 * @param {number} most
 * @param {(value: number) => string} [show]
 * @returns {Column<T>}
 */
export function gauges(title, by, most, show = count) {
  /** @param {number | null | undefined} value */
  const gauge = (value) => {
    if (value == null) return count(value);
    const width = `${value > 0 ? Math.max(3, Math.min(100, (100 * value) / most)) : 0}%`;
    const bar = svg("rect", { width, height: "100%", rx: 3 });
    return [show(value), svg("svg", { class: "bar", "aria-hidden": "true" }, bar)];
  };
  return { ...numbers(title, by, gauge), kind: "number gauged" };
}

/**
 * A table that scrolls sideways by itself in a narrow window.
 * @param {string} label
 * @param {Children} head
 * @param {Children} rows
 */
export function grid(label, head, rows) {
  const table = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows));
  return h("div", { class: "scroller" }, table);
}

/**
 * @template T
 * @param {Pick<Column<T>, "title" | "kind">} column
 */
export function plainHeader({ title, kind }) {
  return h(
    "th",
    { scope: "col", class: kind },
    kind === "actions" ? h("span", { class: "unseen" }, title) : title,
  );
}

/**
 * @template T
 * @param {View} view
 * @param {object} terms
 * @param {string} terms.label
 * @param {T[]} terms.rows
 * @param {Column<NoInfer<T>>[]} terms.columns
 * @param {(row: T) => string | number} terms.key
 * @param {Children} terms.none What stands for a table without rows.
 * @param {string} [terms.order] A column's title, after a minus for the greatest first.
 * @param {string} [terms.prefix] For its choices in the address, if the page has another table.
 */
export function table(view, { label, rows, columns, key, none, order: usual, prefix = "" }) {
  if (rows.length === 0) return h("div", {}, none);
  const order = view.choices[`${prefix}order`] ?? usual ?? "";
  const sign = order.startsWith("-") ? -1 : 1;
  const sorting = columns.find(({ title }) => title === order.replace(/^-/, ""));
  const by = sorting?.by;
  const sorted = by ? rows.toSorted((a, b) => sign * compare(by(a), by(b))) : rows;

  const last = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.min(Math.max(Math.trunc(Number(view.choices[`${prefix}page`])) || 1, 1), last);
  const shown = sorted.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS);

  /** @param {Column<T>} column */
  const header = (column) => {
    if (!column.by) return plainHeader(column);
    const isFalling = column === sorting ? sign > 0 : column.kind?.startsWith("number");
    const onclick = () =>
      view.choose({ [`${prefix}order`]: (isFalling ? "-" : "") + column.title, [`${prefix}page`]: null });
    const state = column === sorting && (sign > 0 ? "ascending" : "descending");
    return h(
      "th",
      { scope: "col", class: column.kind, "aria-sort": state },
      h("button", { type: "button", onclick }, column.title),
    );
  };
  /** @param {T} row */
  const line = (row) =>
    h(
      "tr",
      { "data-key": key(row) },
      columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row))),
    );
  /** @type {(label: string, to: number) => HTMLElement} */
  const turn = (label, to) =>
    button(label, () => view.choose({ [`${prefix}page`]: to }), {
      disabled: to < 1 || to > last || to === page,
    });
  const first = (page - 1) * PAGE_ROWS + 1;
  const place = h(
    "span",
    { role: "status" },
    `${count(first)}–${count(first + shown.length - 1)} of ${count(rows.length)}`,
  );
  const turns = [turn("First", 1), turn("Previous", page - 1), turn("Next", page + 1), turn("Last", last)];
  return h(
    "div",
    {},
    grid(label, columns.map(header), shown.map(line)),
    last > 1 && h("nav", { class: "pager", "aria-label": `Pages of ${label}` }, place, turns),
  );
}

/** @type {(a: string | number | null | undefined, b: string | number | null | undefined) => number} */
function compare(a, b) {
  return typeof a === "string" && typeof b === "string"
    ? collator.compare(a, b)
    : Number(a ?? -1) - Number(b ?? -1);
}
