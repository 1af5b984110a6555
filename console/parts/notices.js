// What the console says when there is nothing, or something is wrong, or something has been done.

import { hasCode } from "../core/api.js";
import { h } from "../core/dom.js";
import { capitalised } from "../core/format.js";
import { visible } from "../core/payload.js";
import { icon } from "./icons.js";

/** @import { Children } from "../core/dom.js" */
/** @import { Resource } from "../core/view.js" */
/** @import { IconName } from "./icons.js" */

const TOAST_TIME = 6000;
const ABSENT = ["unknown_topic", "unknown_group", "unknown_message", "unknown_partition", "unknown_name"];

/** @param {unknown} error */
export const explain = (error) =>
  visible(capitalised(error instanceof Error ? error.message : String(error)));

/**
 * @param {"good" | "info" | "warn" | "bad"} tone
 * @param {Children} title
 * @param {Children[]} text
 */
export function notice(tone, title, ...text) {
  const words = h("div", {}, h("strong", {}, title), text.length > 0 && h("p", {}, ...text));
  return h("div", { class: `notice ${tone}` }, icon(tone), words);
}

/** @param {unknown} error */
export const problem = (error) =>
  h("div", { role: "alert", class: "problem" }, notice("bad", explain(error)));

/**
 * @param {string} title
 * @param {Children} [text]
 * @param {IconName} [picture]
 */
export function empty(title, text, picture = "empty") {
  return h("div", { class: "empty" }, icon(picture), h("strong", {}, title), h("p", {}, text));
}

/**
 * @param {unknown} error
 * @param {() => unknown} retry
 */
export function failure(error, retry) {
  const again = h("button", { type: "button", onclick: retry }, "Try again");
  const state = hasCode(error, "forbidden")
    ? empty("Not permitted", explain(error), "lock")
    : hasCode(error, ...ABSENT)
      ? empty("Not found", explain(error), "search")
      : [empty("That did not work", explain(error), "warn"), again];
  return h("div", { class: "failure", role: "alert" }, state);
}

export const loading = () => h("p", { class: "loading", role: "status" }, "Loading…");

/**
 * Draws a resource, or why it cannot be drawn.
 * @template T
 * @param {Resource<T>} resource
 * @param {(value: T) => Children} draw
 */
export function show({ value, error, reload }, draw) {
  if (error && (value === undefined || hasCode(error, "forbidden", ...ABSENT))) return failure(error, reload);
  if (value === undefined) return loading();
  const stale =
    Boolean(error) &&
    h("div", { role: "alert", class: "problem" }, notice("warn", "This is out of date", explain(error)));
  return h("div", { class: "stack" }, stale, draw(value));
}

/** @param {string} text */
export function toast(text) {
  const element = h("div", { class: "toast" }, icon("good"), visible(text));
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), TOAST_TIME);
}
