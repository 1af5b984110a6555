// What pages are laid out with: headings, cards, figures, badges and links.

import { h } from "../core/dom.js";
import { visible } from "../core/payload.js";
import { href } from "../core/view.js";

/** @import { Children } from "../core/dom.js" */
/** @typedef {"good" | "info" | "warn" | "bad" | "plain"} Tone */

/**
 * @param {string} title
 * @param {{ parent?: [string, string], about?: Children, beside?: Children, actions?: Children }} [extras]
 */
export function heading(title, { parent, about, beside, actions } = {}) {
  return h(
    "header",
    { class: "heading" },
    h(
      "div",
      { class: "titles" },
      parent && h("a", { class: "parent", href: href(parent[1]) }, parent[0]),
      h("div", { class: "row" }, h("h1", { tabindex: -1 }, visible(title)), beside),
      about && h("p", { class: "muted" }, about),
    ),
    h("div", { class: "row" }, actions),
  );
}

/**
 * @param {string | null} title
 * @param {Children[]} children
 */
export function card(title, ...children) {
  return h("section", { class: "card" }, title && h("h2", {}, title), ...children);
}

/** @param {{ label: string, value: Children, note?: Children, tone?: Tone | false }[]} items */
export function figures(items) {
  const each = items.map(({ label, value, note, tone }) =>
    h(
      "div",
      { class: "card" },
      h("dt", {}, label),
      h("dd", { class: `value ${tone || ""}` }, value),
      h("dd", { class: "note" }, note),
    ),
  );
  return h("dl", { class: "figures" }, each);
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/**
 * A name that a client has chosen.
 * @param {string} text
 */
export const named = (text) =>
  h("bdi", { class: "name", title: text.length > 40 && text }, visible(text) || '""');

/**
 * @param {string} section
 * @param {string} name
 */
export const link = (section, name) => h("a", { href: href(section, name) }, named(name));

/**
 * @param {string} label
 * @param {[title: string, address: string, isCurrent: boolean][]} items
 */
export function tabs(label, items) {
  const each = items.map(([title, href, isCurrent]) =>
    h("a", { href, "aria-current": isCurrent && "page" }, title),
  );
  return h("nav", { class: "tabs", "aria-label": label }, each);
}

/**
 * Text in which backticks mark commands.
 * @param {string} text
 */
export const prose = (text) =>
  visible(text)
    .split("`")
    .map((part, at) => (at % 2 ? h("code", {}, part) : part));
