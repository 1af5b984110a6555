// All exchanges, and one with its bindings.

import { call, hasCode } from "../core/api.js";
import { h } from "../core/dom.js";
import { plural, total } from "../core/format.js";
import { href } from "../core/view.js";
import { card, heading, named } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { button, field, input, nameFilter, select } from "../parts/forms.js";
import { empty, failure, show, toast } from "../parts/notices.js";
import { numbers, table } from "../parts/table.js";
import {
  addBinding,
  addressOf,
  announce,
  argumentsField,
  argumentsOf,
  bindingsCard,
  features,
  keyOf,
  linkTo,
  POLICY_COLUMN,
  placeOf,
  spelledPairs,
  VHOST_COLUMN,
  vhostField,
} from "../parts/topology.js";

/** @import { Page, Resource } from "../core/view.js" */

const TYPES = ["direct", "fanout", "topic", "headers", "x-delayed-message"];

/** @type {Page} */
export function exchanges(view) {
  /** @type {Resource<Api.Exchange[]>} */
  const all = view.resource(() => view.read("exchanges"), 5000);

  return () => {
    const [filter, matches] = nameFilter(view, "Filter exchanges");
    const listed = all.value ?? [];
    const bindings = total(listed, (it) => it.bindings);
    const list = () =>
      table(view, {
        label: "Exchanges",
        rows: listed.filter(({ name, vhost }) => matches(name) || matches(vhost)),
        key: keyOf,
        order: "-Bindings",
        none: empty("No exchange matches", null, "search"),
        columns: [
          {
            title: "Name",
            kind: "grow",
            by: ({ name }) => name,
            cell: (it) => [linkTo("exchanges", it), features(it)],
          },
          VHOST_COLUMN,
          { title: "Type", by: ({ type }) => type, cell: ({ type }) => type },
          POLICY_COLUMN,
          numbers("Bindings", (it) => it.bindings),
        ],
      });
    return [
      heading("Exchanges", {
        about: all.value ? `${plural(listed.length, "exchange")}, ${plural(bindings, "binding")}` : "\u00a0",
        actions: button("Create exchange", create, { kind: "primary", picture: "add" }),
      }),
      card(null, h("div", { class: "toolbar" }, filter), show(all, list)),
    ];
  };
}

/** @type {Page} */
export function exchange(view) {
  const place = placeOf(view);
  const { vhost, name } = place;
  /** @type {Resource<{ exchange: Api.Exchange, bindings: Api.Binding[] }>} */
  const detail = view.resource(() => view.read("exchanges/describe", place), 5000);

  return () => {
    /** @type {[string, string]} */
    const parent = ["Exchanges", "exchanges"];
    const title = name || "The default exchange";
    if (hasCode(detail.error, "unknown_name", "forbidden")) {
      return [heading(title, { parent }), card(null, failure(detail.error, detail.reload))];
    }
    const it = detail.value?.exchange;
    const about = it && [
      `${it.type} · vhost `,
      named(vhost),
      it.policy !== null && [" · policy ", named(it.policy)],
      it.alternate !== null && [" · the rest goes to ", linkTo("exchanges", { vhost, name: it.alternate })],
      Object.keys(it.arguments).length > 0 && [" · ", named(spelledPairs(it.arguments))],
    ];
    const bind = () => addBinding({ vhost, source: name }, detail.reload);
    const actions = it && [
      !it.built_in && button("Delete exchange", () => remove(place), { kind: "danger" }),
      name !== "" && button("Add binding", bind, { kind: "primary", picture: "add" }),
    ];
    const none = name ? "It routes to no queue yet." : "It routes to the queue that a message's key names.";
    return [
      heading(title, { parent, about: about ?? "\u00a0", beside: it && features(it), actions }),
      show(detail, ({ bindings }) => bindingsCard(view, bindings, detail.reload, none)),
    ];
  };
}

function create() {
  /** @type {[string, string][]} */
  const types = TYPES.map((type) => [type, type]);
  ask({
    title: "Create an exchange",
    action: "Create",
    body: () => [
      field("Name", input("name", { required: true }), { isWide: true }),
      vhostField(),
      field("Type", select("type", types, "direct")),
      argumentsField("alternate-exchange=unrouted"),
    ],
    submit: async ({ name = "", vhost = "", type, pairs }) => {
      const exchange = { vhost, name, type, arguments: argumentsOf(pairs) };
      announce(`Created ${name}`, await call("POST", "exchanges", exchange));
      location.hash = addressOf("exchanges", exchange);
    },
  });
}

/** @param {Api.Place} place */
function remove(place) {
  ask({
    title: "Delete this exchange?",
    action: "Delete",
    isDangerous: true,
    body: () => h("p", {}, h("b", {}, named(place.name)), " and its bindings are deleted. Queues stay."),
    submit: async () => {
      await call("POST", "exchanges/delete", place);
      toast(`Deleted ${place.name}`);
      location.hash = href("exchanges");
    },
  });
}
