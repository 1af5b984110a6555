// One message's key, value and headers: in a line, and in full.

import { h } from "../core/dom.js";
import { size } from "../core/format.js";
import { bytesOf, hex, hexDump, isJson, isText, layOut, visible } from "../core/payload.js";
import { button } from "./forms.js";

/** @import { Children } from "../core/dom.js" */
/** @typedef {"JSON" | "Text" | "Hex"} Form */

const GLIMPSE_LENGTH = 200;
/** More makes the page slow. The download is always whole. */
const MAX_SHOWN = 64 << 10;
const MAX_HEADERS = 200;

/**
 * @param {Api.Payload} payload
 * @param {number} [length]
 */
export function glimpse(payload, length = GLIMPSE_LENGTH) {
  if (payload === null || payload === "")
    return h("span", { class: "absent" }, payload === null ? "null" : "empty");
  const front =
    typeof payload === "string"
      ? payload.slice(0, length + 1)
      : { base64: payload.base64.slice(0, 4 * length) };
  const text = isText(front) ? visible(front) : hex(bytesOf(front));
  const shown = text.length > length ? `${text.slice(0, length)}…` : text;
  return h("bdi", {}, !isText(front) && h("span", { class: "absent" }, "hex "), shown);
}

/** @param {Api.Payload} payload */
function download(payload) {
  const href = URL.createObjectURL(new Blob([bytesOf(payload)], { type: "application/octet-stream" }));
  h("a", { href, download: isText(payload) ? "message.txt" : "message.bin" }).click();
  URL.revokeObjectURL(href);
}

/**
 * @param {Api.Content} message
 * @param {object} terms
 * @param {Form | undefined} terms.form
 * @param {(form: Form) => void} terms.choose
 * @param {Children} terms.actions
 */
export function inFull({ key, value, headers }, { form: chosen, choose, actions }) {
  const bytes = bytesOf(value);
  const text = typeof value === "string" ? value : new TextDecoder().decode(bytes.subarray(0, MAX_SHOWN));
  /** @type {Form[]} */
  const forms = bytes.length <= MAX_SHOWN && isJson(text) ? ["JSON", "Text", "Hex"] : ["Text", "Hex"];
  const form = chosen ?? (isText(value) ? forms[0] : "Hex");
  const switches = forms.map((it) =>
    h("button", { type: "button", "aria-pressed": String(it === form), onclick: () => choose(it) }, it),
  );
  const body = () => {
    if (bytes.length === 0) return glimpse(value);
    if (form === "JSON")
      return layOut(text).map(({ text, kind }) => (kind ? h("span", { class: `json-${kind}` }, text) : text));
    return form === "Hex" ? hexDump(bytes.subarray(0, MAX_SHOWN)) : visible(text.slice(0, MAX_SHOWN));
  };
  const pairs = headers
    .slice(0, MAX_HEADERS)
    .map(({ key, value }) => h("div", {}, h("dt", {}, glimpse(key)), h("dd", {}, glimpse(value, 1024))));
  return h(
    "div",
    { class: "message" },
    h(
      "div",
      {},
      h(
        "div",
        { class: "row" },
        h("h3", {}, "Value"),
        h(
          "span",
          { class: "muted spread" },
          size(bytes.length),
          bytes.length > MAX_SHOWN && `, of which ${size(MAX_SHOWN)} are shown`,
        ),
        h("div", { class: "switch", role: "group", "aria-label": "Show the value as" }, switches),
        button("Download", () => download(value)),
        actions,
      ),
      h("pre", { class: form === "Hex" && "hex" }, body()),
    ),
    h(
      "div",
      {},
      h("h3", {}, "Key"),
      h("p", { class: "mono" }, glimpse(key, 4096)),
      h("h3", {}, headers.length > MAX_HEADERS ? `The first ${MAX_HEADERS} headers` : "Headers"),
      headers.length > 0 ? h("dl", { class: "mono" }, pairs) : h("p", { class: "absent" }, "none"),
    ),
  );
}
