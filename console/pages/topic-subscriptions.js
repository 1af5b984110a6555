// The queues, share groups and POP groups that work through a topic message by message.

import { path } from "../core/api.js";
import { card, named } from "../parts/blocks.js";
import { empty, show } from "../parts/notices.js";
import { table } from "../parts/table.js";
import { depthColumns, linkTo } from "../parts/topology.js";

/** @import { Resource, View } from "../core/view.js" */

const KINDS = { queue: "AMQP queue", share_group: "Kafka share group", pop_group: "RocketMQ POP" };

/** @param {View} view */
export function subscriptionsTab(view) {
  /** @type {Resource<Api.Subscription[]>} */
  const all = view.resource(() => view.read(path`topics/${view.name}/subscriptions`), 3000);
  /** @param {Api.Subscription[]} rows */
  const list = (rows) =>
    table(view, {
      label: "Subscriptions",
      rows,
      key: ({ kind, vhost, name }) => JSON.stringify([kind, vhost, name]),
      order: "-Ready",
      none: empty("Nothing works through this topic", "Queues, share groups and POP groups appear here."),
      columns: [
        {
          title: "Name",
          kind: "grow",
          by: ({ name }) => name,
          cell: ({ vhost, name }) => (vhost === null ? named(name) : linkTo("queues", { vhost, name })),
        },
        { title: "Kind", by: ({ kind }) => kind, cell: ({ kind }) => KINDS[kind] },
        ...depthColumns(rows),
      ],
    });
  return () => card(null, show(all, list));
}
