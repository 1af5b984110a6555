// All AMQP queues, and creating one.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { capitalised, count, plural, total } from "../core/format.js";
import { badge, card, heading } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { button, field, input, nameFilter, select } from "../parts/forms.js";
import { empty, show } from "../parts/notices.js";
import { table } from "../parts/table.js";
import {
  addressOf,
  announce,
  argumentsField,
  argumentsOf,
  depthColumns,
  features,
  keyOf,
  linkTo,
  VHOST_COLUMN,
  vhostField,
} from "../parts/topology.js";

/** @import { Page, Resource } from "../core/view.js" */

/** @type {Page} */
export function queues(view) {
  /** @type {Resource<Api.Queue[]>} */
  const all = view.resource(() => view.read("queues"), 3000);

  return () => {
    const [filter, matches] = nameFilter(view, "Filter queues");
    const listed = all.value ?? [];
    const rows = listed.filter(({ name, vhost }) => matches(name) || matches(vhost));
    const waiting = total(listed, (it) => (it.type === "stream" ? 0 : it.ready));
    const about = `${plural(listed.length, "queue")}, ${plural(waiting, "message")} ready, ${count(
      total(listed, (it) => it.unsettled),
    )} unsettled`;
    const list = () =>
      table(view, {
        label: "Queues",
        rows,
        key: keyOf,
        order: "Name",
        none:
          listed.length > 0
            ? empty("No queue matches", null, "search")
            : empty("No queues yet", "Create one here, or declare one with a RabbitMQ client."),
        columns: [
          {
            title: "Name",
            kind: "grow",
            by: ({ name }) => name,
            cell: (it) => [
              linkTo("queues", it),
              features(it),
              it.ready === null && [" ", badge("No leader", "bad")],
            ],
          },
          VHOST_COLUMN,
          { title: "Type", by: ({ type }) => type, cell: ({ type }) => capitalised(type) },
          ...depthColumns(rows),
        ],
      });
    return [
      heading("Queues", {
        about: all.value ? about : "\u00a0",
        actions: button("Create queue", create, { kind: "primary", picture: "add" }),
      }),
      card(null, h("div", { class: "toolbar" }, filter), show(all, list)),
    ];
  };
}

function create() {
  /** @type {[string, string][]} */
  const types = ["classic", "quorum", "stream"].map((type) => [type, capitalised(type)]);
  ask({
    title: "Create a queue",
    action: "Create",
    body: () => [
      field("Name", input("name", { required: true }), { isWide: true }),
      vhostField(),
      field("Type", select("type", types, "classic")),
      argumentsField("x-message-ttl=60000"),
    ],
    submit: async ({ name = "", vhost = "", type, pairs }) => {
      const queue = { vhost, name, arguments: { "x-queue-type": type, ...argumentsOf(pairs) } };
      announce(`Created ${name}`, await call("POST", "queues", queue));
      location.hash = addressOf("queues", queue);
    },
  });
}
