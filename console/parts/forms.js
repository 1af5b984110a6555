// Labelled fields, buttons, and forms that give their values.

import { h } from "../core/dom.js";
import { localTime } from "../core/format.js";
import { icon } from "./icons.js";

/** @import { Attributes, Children } from "../core/dom.js" */
/** @import { View } from "../core/view.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {Record<string, string | undefined>} Values */

const MAX_SUGGESTIONS = 50;

/** @param {HTMLFormElement} form */
export function valuesOf(form) {
  return /** @type {Values} */ (Object.fromEntries(new FormData(form)));
}

/**
 * @param {Attributes} attributes
 * @param {(values: Values) => unknown} submit
 * @param {Children[]} children
 */
export function form(attributes, submit, ...children) {
  /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
  const onsubmit = (event) => {
    event.preventDefault();
    submit(valuesOf(event.currentTarget));
  };
  return h("form", { ...attributes, onsubmit }, ...children);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {{ hint?: Children, isWide?: boolean }} [extras]
 */
export function field(label, control, { hint, isWide } = {}) {
  // A dialog may have a field like one on the page behind it.
  const id = `${label}-${control.getAttribute("name")}`.replace(/\W/g, "-");
  control.id = id;
  if (hint) control.setAttribute("aria-describedby", `${id}-hint`);
  return h(
    "div",
    { class: isWide ? "field wide" : "field", "data-key": id },
    h("label", { for: id }, label),
    control,
    hint && h("small", { id: `${id}-hint` }, hint),
  );
}

/**
 * @param {string} name
 * @param {Attributes} [attributes]
 */
export function input(name, attributes = {}) {
  return h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/**
 * @param {string} name
 * @param {Attributes} [attributes]
 */
export const numberInput = (name, attributes) => input(name, { type: "number", min: 0, ...attributes });

/**
 * Addresses have epoch milliseconds, which mean the same in every time zone.
 * @param {string} name
 * @param {string | undefined} time
 * @param {Attributes} [attributes]
 */
export function timeInput(name, time, attributes) {
  const value = time && localTime(Number(time)).slice(0, 19);
  return input(name, { type: "datetime-local", step: 1, value, ...attributes });
}

/** @param {string | undefined} text */
export const timeOf = (text) => (text ? new Date(text).getTime() : undefined);

/** @param {string | undefined} text */
export const numberOf = (text) => (text ? Number(text) : undefined);

/**
 * Lines of `key=value`.
 * @param {string | undefined} text
 * @returns {[string, string][]}
 */
export function pairsOf(text = "") {
  const lines = text.split(/\r?\n/).filter((line) => line.trim());
  return lines.map((line) => {
    const at = line.indexOf("=");
    if (at < 1) throw new Error(`the line "${line}" is not key=value`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
}

/**
 * @param {string} name
 * @param {[value: string, label: string][]} options
 * @param {string | undefined} chosen
 * @param {Attributes} [attributes]
 */
export function select(name, options, chosen, attributes = {}) {
  const each = options.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  return h("select", { name, ...attributes }, each);
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {{ kind?: string, picture?: IconName, disabled?: boolean, about?: string }} [looks]
 */
export function button(label, onclick, { kind, picture, disabled, about } = {}) {
  // A button that is really disabled would drop the focus.
  const state = { "aria-disabled": disabled && "true", "aria-label": about && `${label} ${about}` };
  return h(
    "button",
    { type: "button", class: kind, ...state, onclick: () => disabled || onclick() },
    picture && icon(picture),
    label,
  );
}

/**
 * Narrows a list as the user types, and gives the test for a name.
 * @param {View} view
 * @param {string} label
 * @returns {[HTMLElement, (name: string) => boolean]}
 */
export function nameFilter(view, label) {
  /** @param {{ currentTarget: HTMLInputElement }} event */
  const oninput = (event) => view.choose({ q: event.currentTarget.value, page: null });
  const box = input("q", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    value: view.choices.q,
    oninput,
  });
  const words = (view.choices.q ?? "").toLowerCase().split(/\s+/);
  const matches = (/** @type {string} */ name) => words.every((word) => name.toLowerCase().includes(word));
  return [h("div", { class: "filter" }, icon("search"), box), matches];
}

/**
 * A field for a topic's name, which suggests a few of however many there are.
 * @param {View} view
 */
export function topicChooser(view) {
  /** @type {import("../core/view.js").Resource<Api.TopicSummary[]> | undefined} */
  let topics;
  let typed = "";
  /** @param {{ currentTarget: HTMLInputElement }} event */
  const suggest = (event) => {
    topics ??= view.resource(() => view.read("topics"));
    typed = event.currentTarget.value.toLowerCase();
    view.redraw();
  };
  return (/** @type {Attributes} */ attributes) => {
    const fitting = topics?.value?.filter(
      ({ name, internal }) => !internal && name.toLowerCase().includes(typed),
    );
    const options = fitting?.slice(0, MAX_SUGGESTIONS).map(({ name }) => h("option", { value: name }));
    const box = input("topic", {
      list: "topics",
      value: view.choices.topic,
      onfocus: suggest,
      oninput: suggest,
      ...attributes,
    });
    return [field("Topic", box), h("datalist", { id: "topics", "data-key": "topics" }, options)];
  };
}
