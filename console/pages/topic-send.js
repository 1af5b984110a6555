// Sending one message.

import { call, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { encode } from "../core/payload.js";
import { ask } from "../parts/dialog.js";
import { field, input, numberInput, numberOf, pairsOf, select } from "../parts/forms.js";
import { toast } from "../parts/notices.js";

/** @type {[string, string][]} */
const ENCODINGS = [
  ["text", "Text"],
  ["hex", "Hexadecimal"],
  ["null", "Null (a tombstone)"],
];

/** @param {import("../core/view.js").View} view */
export function sendMessage(view) {
  ask({
    title: `Send to ${view.name}`,
    action: "Send",
    body: ({ encoding }) => [
      field("Key", input("key", { class: "mono", placeholder: "None" })),
      field("The value is", select("encoding", ENCODINGS, "text")),
      field(
        "Value",
        h("textarea", { name: "value", rows: 7, spellcheck: "false", disabled: encoding === "null" }),
        { isWide: true },
      ),
      field(
        "Headers",
        h("textarea", { name: "headers", rows: 2, spellcheck: "false", placeholder: "TAGS=paid" }),
        { hint: "One key=value a line.", isWide: true },
      ),
      field("Partition", numberInput("target", { placeholder: "Chosen by the key" })),
      field("Delay in seconds", numberInput("delay", { placeholder: "None", step: "any" })),
    ],
    submit: async ({ key, value = "", encoding, headers: lines, target, delay }) => {
      const headers = pairsOf(lines).map(([key, value]) => ({ key, value }));
      if (delay) headers.push({ key: "ringmq.delay.ms", value: String(Math.round(Number(delay) * 1000)) });
      const record = {
        key: key || undefined,
        value: encoding === "null" ? null : encode(value, encoding),
        headers,
        partition: numberOf(target),
      };
      const { batches } = await call("POST", path`topics/${view.name}/records`, { records: [record] });
      const [{ partition, offset }] = batches;
      toast(
        delay
          ? `It will reach partition ${partition} in ${delay} s`
          : `Stored in partition ${partition} at offset ${count(offset)}`,
      );
      if (!view.choices.live) view.reopen();
    },
  });
}
