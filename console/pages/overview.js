// The node's traffic and load over the last quarter of an hour, and the cluster's alerts.

import { now as nodeTime } from "../core/api.js";
import { h } from "../core/dom.js";
import { brief, capitalised, count, duration, percent, plural, size, UNKNOWN } from "../core/format.js";
import { href } from "../core/view.js";
import { figures, heading, prose } from "../parts/blocks.js";
import { notice, show } from "../parts/notices.js";
import { plot } from "../parts/plot.js";

/** @import { Page, Resource, View } from "../core/view.js" */
/** @import { Series, Timeline } from "../parts/plot.js" */

const MAX_SAMPLES = 450;
const MAX_ALERTS = 5;

/**
 * The page that says more about an alert.
 * @param {Api.Alert} alert
 */
function pageOf({ subject: { kind, name } }) {
  if (kind === "group" || kind === "topic") return href(`${kind}s`, name);
  if (kind === "queue") return href("queues", undefined, { q: name.slice(name.indexOf("/") + 1) });
  if (kind === "transaction") return href("transactions");
  return ["cluster", "node", "shard"].includes(kind) ? href("nodes") : undefined;
}

/**
 * After a gap, such as a restart or a hidden tab, it asks for the whole again.
 * @param {View} view
 * @param {Api.History | undefined} known
 * @returns {Promise<Api.History>}
 */
async function loadHistory(view, known) {
  const last = known?.samples.at(-1)?.time;
  if (!known || !last) return view.read("history");
  /** @type {Api.History} */
  const latest = await view.read("history/latest");
  if (!latest.samples.some(({ time }) => time === last)) return view.read("history");
  const samples = [...known.samples, ...latest.samples.filter(({ time }) => time > last)];
  return { ...latest, samples: samples.slice(-MAX_SAMPLES) };
}

/** @type {Page} */
export function overview(view) {
  const history = view.resource(
    (/** @type {Api.History | undefined} */ known) => loadHistory(view, known),
    2000,
  );
  /** @type {Resource<Api.Alerts>} */
  const alerts = view.resource(() => view.read("alerts"), 4000);
  /** @type {Resource<Api.Cluster>} */
  const cluster = view.resource(() => view.read("cluster"), 5000);
  /** @type {number | undefined} */
  let pointed;
  /** @param {number} [time] */
  const point = (time) => {
    if (time === pointed) return;
    pointed = time;
    view.redraw();
  };

  return () => {
    const nodes = cluster.value?.nodes.length ?? 1;
    const about = history.value && [
      `Node ${history.value.node}, up for ${duration(Math.max(nodeTime() - history.value.started, 0))}.`,
      nodes > 1 && [
        " Rates and plots are this node's; alerts are of ",
        h("a", { href: href("nodes") }, `all ${nodes} nodes`),
        ".",
      ],
    ];
    return [
      heading("Overview", { about }),
      show(history, ({ samples }) => [
        summary(samples.at(-1), cluster.value),
        h(
          "section",
          { "aria-label": "Alerts" },
          show(alerts, (value) => alertList(view, value)),
        ),
        h("div", { class: "plots" }, plots({ samples, pointed, point })),
      ]),
    ];
  };
}

/**
 * @param {Api.Sample | undefined} now
 * @param {Api.Cluster | undefined} cluster
 */
function summary(now, cluster) {
  const up = cluster?.nodes.filter((node) => node.up).length ?? 0;
  const produce = now?.latency.produce;
  const trouble = cluster?.leaderless
    ? `${count(cluster.leaderless)} without a leader`
    : cluster?.under_replicated && `${count(cluster.under_replicated)} short of replicas`;
  return figures([
    {
      label: "Messages in",
      value: now ? `${brief(now.messages_in)}/s` : UNKNOWN,
      note: now && `${size(now.bytes_in)}/s`,
    },
    {
      label: "Messages out",
      value: now ? `${brief(now.messages_out)}/s` : UNKNOWN,
      note: now && `${size(now.bytes_out)}/s`,
    },
    {
      label: "Produce p99",
      value: produce ? duration(produce.p99) : UNKNOWN,
      note: produce ? `median ${duration(produce.p50)}` : "no produces",
    },
    {
      label: "Nodes up",
      value: cluster ? `${up} of ${cluster.nodes.length}` : UNKNOWN,
      tone: cluster && up < cluster.nodes.length && "bad",
      note: now && `${plural(now.connections, "connection")} here`,
    },
    {
      label: "Partitions",
      value: count(cluster?.partitions),
      tone: Boolean(trouble) && (cluster?.leaderless ? "bad" : "warn"),
      note: cluster && (trouble || "all in sync"),
    },
    {
      label: "Disk used",
      value: now?.disk.total ? percent(now.disk.used / now.disk.total) : UNKNOWN,
      note: now && `${size(now.disk.total - now.disk.used)} free`,
    },
  ]);
}

/**
 * @param {View} view
 * @param {Api.Alerts} alerts
 */
function alertList(view, { alerts, silent, omitted }) {
  const isWhole = view.choices.alerts === "all";
  const each = alerts.slice(0, isWhole ? undefined : MAX_ALERTS).map((alert, at) => {
    const { name, state, severity, subject, since, summary, advice } = alert;
    const page = pageOf(alert);
    const age = duration(Math.max(nodeTime() - since, 1000));
    const why = page && h("a", { href: page }, "Look into it");
    const title = [
      ...prose(capitalised(summary)),
      " ",
      why,
      h("span", { class: "aside" }, `${name}, ${state} for ${age}`),
    ];
    // A group's page says more than the advice could.
    const isAdvised = subject.kind !== "group" && alerts.findIndex((it) => it.name === name) === at;
    const tone = state === "pending" ? "info" : severity === "critical" ? "bad" : "warn";
    return notice(tone, title, ...(isAdvised ? prose(advice) : []));
  });
  const onclick = () => view.choose({ alerts: isWhole ? null : "all" });
  return [
    each,
    alerts.length > MAX_ALERTS &&
      h(
        "div",
        {},
        h(
          "button",
          { type: "button", onclick },
          isWhole ? "Show fewer" : `Show all ${count(alerts.length)} alerts`,
        ),
      ),
    omitted > 0 && notice("info", `${plural(omitted, "alert")} of the same kinds left out`),
    silent.length > 0 &&
      notice("warn", `No answer from node ${silent.join(", ")}`, "Its alerts are missing here."),
    alerts.length + silent.length === 0 && notice("good", "No alerts"),
  ];
}

/** @param {Timeline} timeline */
function plots(timeline) {
  const now = timeline.samples.at(-1);
  /** @type {Series[]} */
  const copying = timeline.samples.some(({ latency }) => latency.replication)
    ? [["Replication", (it) => it.latency.replication?.p99]]
    : [];
  return [
    plot(timeline, {
      title: "Messages a second",
      show: brief,
      least: 10,
      series: [
        ["In", (it) => it.messages_in],
        ["Out", (it) => it.messages_out],
      ],
    }),
    plot(timeline, {
      title: "Bytes a second",
      show: size,
      least: 1024,
      base: 1024,
      series: [
        ["In", (it) => it.bytes_in],
        ["Out", (it) => it.bytes_out],
      ],
    }),
    plot(timeline, {
      title: "Produce latency",
      show: duration,
      series: [
        ["p50", (it) => it.latency.produce?.p50],
        ["p99", (it) => it.latency.produce?.p99],
        ["p99.9", (it) => it.latency.produce?.p999],
      ],
    }),
    plot(timeline, {
      title: "Other p99s",
      show: duration,
      series: [
        ["Disk sync", (it) => it.latency.sync?.p99],
        ["Requests", (it) => it.latency.request?.p99],
        ...copying,
      ],
    }),
    plot(timeline, {
      title: "CPU",
      show: percent,
      series: [
        ["All shards", (it) => Math.min(it.cpu, 1)],
        ["Busiest", (it) => Math.min(Math.max(...it.shards.map(({ cpu }) => cpu), 0), 1)],
      ],
    }),
    plot(timeline, {
      title: "Memory",
      show: size,
      least: now?.memory.budget,
      base: 1024,
      series: [
        ["In use", (it) => it.memory.in_use],
        ["Cache", (it) => it.memory.cache],
      ],
    }),
  ];
}
