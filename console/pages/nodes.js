// The cluster's nodes, its troubled partitions, and this node's shards.

import { h } from "../core/dom.js";
import { brief, capitalised, count, percent, UNKNOWN } from "../core/format.js";
import { badge, card, figures, heading, link, named } from "../parts/blocks.js";
import { show } from "../parts/notices.js";
import { PLACEMENT_COLUMNS } from "../parts/placement.js";
import { gauges, numbers, table } from "../parts/table.js";

/** @import { Page, Resource, View } from "../core/view.js" */
/** @typedef {Api.Shard & Partial<Api.ShardSample>} Shard */

/** @type {Page} */
export function nodes(view) {
  /** @type {Resource<Api.Cluster>} */
  const cluster = view.resource(() => view.read("cluster"), 3000);
  /** @type {Resource<Shard[]>} */
  const shards = view.resource(async () => {
    /** @type {[Api.Shard[], Api.History]} */
    const [shards, { samples }] = await Promise.all([view.read("shards"), view.read("history/latest")]);
    return shards.map((shard) => ({ ...shard, ...samples.at(-1)?.shards[shard.shard] }));
  }, 2000);

  return () => [
    heading("Nodes", { about: cluster.value && ["Cluster ", h("code", {}, cluster.value.id)] }),
    show(cluster, (cluster) => [
      figures([
        {
          label: "Controller",
          value: cluster.controller === null ? "None" : `Node ${cluster.controller}`,
          tone: cluster.controller === null && "bad",
        },
        { label: "Partitions", value: count(cluster.partitions) },
        {
          label: "Without a leader",
          value: count(cluster.leaderless),
          tone: cluster.leaderless > 0 && "bad",
        },
        {
          label: "Short of replicas",
          value: count(cluster.under_replicated),
          tone: cluster.under_replicated > 0 && "warn",
        },
        { label: "Moving", value: count(cluster.moving) },
      ]),
      card(null, nodeTable(view, cluster)),
      card(
        `Shards of node ${cluster.node}`,
        show(shards, (rows) => shardTable(view, rows)),
      ),
      cluster.troubled.length > 0 &&
        card("Partitions that need attention", troubleTable(view, cluster.troubled)),
    ]),
  ];
}

/**
 * @param {View} view
 * @param {Api.Cluster} cluster
 */
function nodeTable(view, { nodes, node: here, controller }) {
  const most = Math.max(...nodes.map(({ leaders }) => leaders));
  /** @param {Api.Node} node */
  const ownConsole = ({ id, http, up }) => {
    if (id === here) return h("span", { class: "muted" }, "This one");
    return http && up ? h("a", { href: `${location.protocol}//${http}/#/` }, named(http)) : UNKNOWN;
  };
  return table(view, {
    label: "Nodes",
    rows: nodes,
    key: ({ id }) => id,
    none: null,
    columns: [
      {
        title: "Node",
        by: ({ id }) => id,
        cell: ({ id }) => [h("b", {}, `Node ${id}`), " ", id === controller && badge("Controller", "info")],
      },
      {
        title: "State",
        cell: ({ up, duty }) =>
          up ? badge(capitalised(duty), duty === "serving" ? "good" : "info") : badge("Down", "bad"),
      },
      { title: "Kafka address", cell: ({ kafka }) => named(kafka ?? UNKNOWN) },
      { title: "Console", cell: ownConsole },
      { title: "Rack", by: ({ rack }) => rack ?? "", cell: ({ rack }) => named(rack ?? UNKNOWN) },
      numbers("Replicas", ({ replicas }) => replicas),
      gauges("Leaders", ({ leaders }) => leaders, most),
    ],
  });
}

/**
 * @param {View} view
 * @param {Shard[]} rows
 */
function shardTable(view, rows) {
  return table(view, {
    label: "Shards",
    prefix: "shard-",
    rows,
    key: ({ shard }) => shard,
    none: null,
    columns: [
      {
        title: "Shard",
        by: ({ shard }) => shard,
        cell: ({ shard, core }) => [
          h("b", {}, `Shard ${shard}`),
          h("span", { class: "muted" }, ` on core ${core}`),
        ],
      },
      gauges("CPU", ({ cpu }) => cpu, 1, percent),
      numbers(
        "Messages in",
        (it) => it.messages_in,
        (value) => (value == null ? UNKNOWN : `${brief(value)}/s`),
      ),
      numbers("Connections", (it) => it.connections),
      numbers("Replicas", (it) => it.replicas),
      numbers("Leaders", (it) => it.leaders),
      numbers("Disk writes", (it) => it.disk_writes),
      numbers("Disk reads", (it) => it.disk_reads),
    ],
  });
}

/**
 * @param {View} view
 * @param {Api.Troubled[]} rows
 */
function troubleTable(view, rows) {
  return table(view, {
    label: "Partitions that need attention",
    prefix: "trouble-",
    rows,
    key: ({ topic, partition }) => `${topic}/${partition}`,
    none: null,
    columns: [
      { title: "Topic", by: ({ topic }) => topic, cell: ({ topic }) => link("topics", topic) },
      { title: "Partition", cell: ({ partition }) => partition },
      {
        title: "Trouble",
        cell: ({ trouble }) =>
          badge(capitalised(trouble.replace("_", "-")), trouble === "leaderless" ? "bad" : "warn"),
      },
      ...PLACEMENT_COLUMNS,
    ],
  });
}
