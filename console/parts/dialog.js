// A modal form. The browser keeps the focus in it, closes it on Escape, and gives the focus back.

import { h, morph } from "../core/dom.js";
import { visible } from "../core/payload.js";
import { button, form, valuesOf } from "./forms.js";
import { problem } from "./notices.js";

/** @import { Children } from "../core/dom.js" */
/** @import { Values } from "./forms.js" */

/** What `submit` gives to keep the dialog open. */
export const STAY = Symbol("stay");

/**
 * @param {object} terms
 * @param {string} terms.title
 * @param {(values: Values) => Children} terms.body It is drawn again after every edit.
 * @param {string | ((values: Values) => string)} terms.action
 * @param {(values: Values) => Promise<unknown>} terms.submit What it throws is shown.
 * @param {boolean} [terms.isDangerous]
 */
export function ask({ title, body, action, submit, isDangerous }) {
  const dialog = h("dialog", { "aria-labelledby": "dialog-title", onclose: () => dismiss() });
  /** @type {unknown} */
  let error;
  let isBusy = false;

  const dismiss = () => {
    dialog.remove();
    // What opened the dialog may be gone by now.
    if (document.activeElement === document.body) document.querySelector("h1")?.focus();
  };

  /** @param {Values} values */
  const run = async (values) => {
    if (isBusy) return;
    [isBusy, error] = [true, undefined];
    draw();
    try {
      if ((await submit(values)) !== STAY) dialog.close();
    } catch (thrown) {
      error = thrown;
    }
    isBusy = false;
    draw();
  };

  const draw = () => {
    const shown = dialog.querySelector("form");
    const values = shown ? valuesOf(shown) : {};
    const label = typeof action === "string" ? action : action(values);
    const looks = { class: isDangerous ? "danger solid" : "primary", "aria-disabled": isBusy && "true" };
    const content = form(
      { oninput: draw },
      run,
      h("h2", { id: "dialog-title" }, visible(title)),
      h("div", { class: "fields" }, body(values)),
      Boolean(error) && problem(error),
      h(
        "footer",
        {},
        button("Cancel", () => dialog.close()),
        h("button", looks, label),
      ),
    );
    morph(dialog, content);
  };

  draw();
  document.body.append(dialog);
  dialog.showModal();
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
