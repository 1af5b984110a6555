// Messages in rows, each of which opens to show the whole.

import { h } from "../core/dom.js";
import { timestamp } from "../core/format.js";
import { href } from "../core/view.js";
import { icon } from "./icons.js";
import { glimpse, inFull } from "./message.js";
import { grid, numbers, plainHeader } from "./table.js";

/** @import { Children } from "../core/dom.js" */
/** @import { View } from "../core/view.js" */
/** @import { Form } from "./message.js" */
/** @import { Column } from "./table.js" */

/** @param {Api.Position} message */
export const placeOf = ({ partition, offset }) => `${partition}/${offset}`;

/** @type {Column<Api.Message>[]} */
export const PLACE_COLUMNS = [
  { title: "Time", kind: "time", cell: (message) => timestamp(message.timestamp) },
  numbers("Partition", (message) => message.partition),
  numbers("Offset", (message) => message.offset),
];

/** @type {Column<Api.Content>[]} */
const CONTENT_COLUMNS = [
  { title: "Key", kind: "mono key", cell: ({ key }) => glimpse(key) },
  { title: "Value", kind: "mono grow widest", cell: ({ value }) => glimpse(value) },
];

/**
 * @param {string} topic
 * @param {Api.Position} message
 */
export function permalink(topic, { partition, offset }) {
  const address = href("topics", topic, {
    from: "offset",
    offset,
    partition,
    open: placeOf({ partition, offset }),
  });
  return h("a", { class: "button", href: address }, "Link");
}

/**
 * Gives the function that draws the table, which remembers the rows that are open.
 * @template {Api.Content} T
 * @param {View} view
 * @param {object} terms
 * @param {(message: T) => string} terms.key
 * @param {Column<T>[]} terms.before The columns before the key and the value.
 * @param {Column<T>[]} [terms.after]
 * @param {(message: T) => Children} [terms.actions] For an open message.
 */
export function messageTable(view, { key, before, after = [], actions }) {
  /** @type {Map<string | undefined, Form | undefined>} */
  const open = new Map([[view.choices.open, undefined]]);
  const columns = [...before, ...CONTENT_COLUMNS, ...after];

  /** @param {T} message */
  const rows = (message) => {
    const id = key(message);
    /** @param {Form} [form] */
    const choose = (form) => {
      open.set(id, form);
      view.redraw();
    };
    /** @param {{ target: Element }} event */
    const onclick = ({ target }) => {
      const isToggle = target.closest(".toggle");
      if (!isToggle && (target.closest("a, button, input") || getSelection()?.type === "Range")) return;
      if (open.delete(id)) view.redraw();
      else choose();
    };
    const state = { "aria-expanded": String(open.has(id)), "aria-label": `Message ${id}` };
    const toggle = h(
      "td",
      { class: "actions" },
      h("button", { type: "button", class: "toggle", ...state }, icon("next")),
    );
    const cells = columns.map(({ cell, kind }) => h("td", { class: kind }, cell(message)));
    const line = h("tr", { class: "opens", "data-key": id, onclick }, toggle, cells);
    if (!open.has(id)) return [line];
    const whole = inFull(message, { form: open.get(id), choose, actions: actions?.(message) });
    return [
      line,
      h("tr", { class: "opened", "data-key": `${id} open` }, h("td", { colspan: columns.length + 1 }, whole)),
    ];
  };

  const head = [{ title: "Details", kind: "actions" }, ...columns];
  return (/** @type {T[]} */ messages) => grid("Messages", head.map(plainHeader), messages.flatMap(rows));
}
