// What the pages of queues and exchanges share: links, labels, and the table of bindings.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { href } from "../core/view.js";
import { badge, card, named } from "./blocks.js";
import { ask } from "./dialog.js";
import { button, field, input, pairsOf, select } from "./forms.js";
import { TIME_BEHIND } from "./group-labels.js";
import { empty, toast } from "./notices.js";
import { gauges, numbers, table } from "./table.js";

/** @import { View } from "../core/view.js" */
/** @import { Column } from "./table.js" */

const DEFAULT_VHOST = "/";

/** @param {View} view */
export const placeOf = (view) => ({ vhost: view.choices.vhost ?? DEFAULT_VHOST, name: view.name });

/** @param {Api.Place} place */
export const keyOf = ({ vhost, name }) => JSON.stringify([vhost, name]);

/**
 * @param {"queues" | "exchanges"} section
 * @param {Api.Place} place
 */
export const addressOf = (section, { vhost, name }) =>
  href(section, name, { vhost: vhost === DEFAULT_VHOST ? null : vhost });

/**
 * @param {"queues" | "exchanges"} section
 * @param {Api.Place} place
 */
export const linkTo = (section, place) =>
  h("a", { href: addressOf(section, place) }, place.name === "" ? "(default)" : named(place.name));

/** @type {Column<Api.Place>} */
export const VHOST_COLUMN = { title: "Vhost", by: ({ vhost }) => vhost, cell: ({ vhost }) => named(vhost) };

/** @type {Column<{ policy: string | null }>} */
export const POLICY_COLUMN = {
  title: "Policy",
  by: ({ policy }) => policy ?? "",
  cell: ({ policy }) => policy !== null && named(policy),
};

/**
 * @param {Api.Depth[]} rows
 * @returns {Column<Api.Depth>[]}
 */
export function depthColumns(rows) {
  const most = rows.reduce((most, { ready }) => Math.max(most, ready ?? 0), 0);
  return [
    numbers("Consumers", (it) => it.consumers),
    numbers("Unsettled", (it) => it.unsettled),
    TIME_BEHIND,
    gauges("Ready", (it) => it.ready, most),
  ];
}

/** @param {{ auto_delete: boolean, exclusive?: boolean, internal?: boolean }} item */
export const features = ({ auto_delete, exclusive, internal }) =>
  [exclusive && "Exclusive", auto_delete && "Auto-delete", internal && "Internal"].flatMap((label) =>
    label ? [" ", badge(label)] : [],
  );

/** @param {unknown} value */
export const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @param {Api.Table} pairs */
export const spelledPairs = (pairs) =>
  Object.entries(pairs)
    .map(([key, value]) => `${key}=${spelled(value)}`)
    .join(" ");

/** @param {string} [example] */
export const argumentsField = (example) =>
  field("Arguments", h("textarea", { name: "pairs", rows: 2, spellcheck: "false", placeholder: example }), {
    hint: 'One key=value a line. 5 is a number, and "5" is text.',
    isWide: true,
  });

export const vhostField = () => field("Vhost", input("vhost", { required: true, value: DEFAULT_VHOST }));

/**
 * @param {string | undefined} text
 * @returns {Api.Table}
 */
export function argumentsOf(text) {
  /** @param {string} value */
  const typed = (value) => {
    try {
      return JSON.parse(value);
    } catch {
      return value;
    }
  };
  return Object.fromEntries(pairsOf(text).map(([key, value]) => [key, typed(value)]));
}

/**
 * @param {string} text
 * @param {Api.Declared} declared
 */
export function announce(text, { changed, without_effect }) {
  const idle = without_effect.length > 0 ? `. No effect: ${without_effect.join(", ")}` : "";
  toast(changed ? text + idle : "It was there already");
}

/**
 * @param {View} view
 * @param {Api.Binding[]} rows
 * @param {() => Promise<void>} reload
 * @param {string} none
 */
export function bindingsCard(view, rows, reload, none) {
  /** @param {Api.Binding} binding */
  const unbind = (binding) =>
    ask({
      title: "Remove this binding?",
      action: "Remove",
      isDangerous: true,
      body: () =>
        h(
          "p",
          {},
          "It no longer routes from ",
          named(binding.source),
          " to ",
          named(binding.destination),
          ".",
        ),
      submit: async () => {
        await call("POST", "bindings/delete", binding);
        toast("Removed the binding");
        await reload();
      },
    });
  const list = table(view, {
    label: "Bindings",
    rows,
    key: (binding) => JSON.stringify(binding),
    order: "From",
    none: empty("No bindings", none),
    columns: [
      {
        title: "From",
        by: ({ source }) => source,
        cell: ({ vhost, source }) => linkTo("exchanges", { vhost, name: source }),
      },
      {
        title: "To",
        by: ({ destination }) => destination,
        cell: ({ vhost, destination, destination_type }) => [
          linkTo(`${destination_type}s`, { vhost, name: destination }),
          destination_type === "exchange" && [" ", badge("Exchange")],
        ],
      },
      { title: "Key", kind: "mono", by: (it) => it.routing_key, cell: (it) => named(it.routing_key) },
      {
        title: "Arguments",
        kind: "grow mono",
        cell: (it) => Object.keys(it.arguments).length > 0 && named(spelledPairs(it.arguments)),
      },
      {
        title: "Actions",
        kind: "actions",
        cell: (it) => button("Unbind", () => unbind(it), { about: `${it.destination} from ${it.source}` }),
      },
    ],
  });
  return card("Bindings", list);
}

/**
 * @param {{ vhost: string, source?: string, destination?: string }} known
 * @param {() => Promise<void>} reload
 */
export function addBinding({ vhost, source, destination }, reload) {
  ask({
    title: "Add a binding",
    action: "Bind",
    body: () => [
      field("From exchange", input("source", { required: true, value: source })),
      field("Key", input("routing_key")),
      field("To", input("destination", { required: true, value: destination })),
      field(
        "Which is",
        select(
          "destination_type",
          [
            ["queue", "A queue"],
            ["exchange", "An exchange"],
          ],
          "queue",
        ),
      ),
      argumentsField("x-match=any"),
    ],
    submit: async ({ pairs, ...ends }) => {
      const binding = { vhost, ...ends, arguments: argumentsOf(pairs) };
      announce("Added the binding", await call("POST", "bindings", binding));
      await reload();
    },
  });
}
