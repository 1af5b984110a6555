// A topic's settings, and changing them.

import { call, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, size } from "../core/format.js";
import { badge, card, named, prose } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { button, field, input } from "../parts/forms.js";
import { empty, show, toast } from "../parts/notices.js";
import { table } from "../parts/table.js";

/**
 * Kafka's spelling, in which the node gives values, is hard to read.
 * @param {Api.Setting} setting
 */
function inWords({ key, value }) {
  const show = key.endsWith(".ms") ? duration : key.endsWith(".bytes") ? size : undefined;
  if (!show || !/^-?\d+$/.test(value) || value === "0") return undefined;
  return value === "-1" || Number(value) > Number.MAX_SAFE_INTEGER ? "No limit" : show(Number(value));
}

/** @type {import("./topic.js").Tab} */
export function settingsTab(view, topic) {
  /** @param {Api.Setting} setting */
  const edit = ({ key, value, source, description }) =>
    ask({
      title: key,
      action: "Save",
      body: () => [
        h("p", {}, prose(description)),
        field("Value", input("value", { class: "mono", value, placeholder: "The node's value" }), {
          hint: source === "topic" && "Leave it empty to go back to the node's value.",
          isWide: true,
        }),
      ],
      submit: async ({ value }) => {
        await call("PATCH", path`topics/${view.name}`, { settings: { [key]: value || null } });
        toast(`Saved ${key}`);
        await topic.reload();
      },
    });

  /** @param {Api.Topic} topic */
  const list = ({ settings, internal }) =>
    table(view, {
      label: "Settings",
      rows: settings.filter(({ has_effect, source }) => has_effect || source === "topic"),
      key: ({ key }) => key,
      none: empty(
        "Not permitted",
        "Seeing a topic's settings needs the permission describe-configs.",
        "lock",
      ),
      columns: [
        {
          title: "Setting",
          kind: "wraps",
          cell: ({ key, description }) => [h("b", {}, key), h("small", {}, prose(description))],
        },
        { title: "Value", cell: (it) => [inWords(it) ?? it.value, inWords(it) && h("small", {}, it.value)] },
        {
          title: "Set by",
          cell: ({ source, has_effect }) => [
            source === "topic" ? badge("This topic", "info") : h("span", { class: "muted" }, named(source)),
            " ",
            !has_effect && badge("No effect"),
          ],
        },
        {
          title: "Change",
          kind: "actions",
          cell: (it) => !internal && button("Edit", () => edit(it), { about: it.key }),
        },
      ],
    });

  return () => card(null, show(topic, list));
}
