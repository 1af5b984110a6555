// One group: why it is behind, its partitions and its members.

import { call, path } from "../core/api.js";
import { diagnose, nameOf, nextUnread, trendOf } from "../core/diagnosis.js";
import { h } from "../core/dom.js";
import { brief, count, duration, plural, ranges, total, UNKNOWN } from "../core/format.js";
import { visible } from "../core/payload.js";
import { href } from "../core/view.js";
import { badge, card, figures, heading, link, named } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { button } from "../parts/forms.js";
import { kindOf, stateBadge, TIME_BEHIND, timeBehind } from "../parts/group-labels.js";
import { empty, notice, show, toast } from "../parts/notices.js";
import { gauges, numbers, table } from "../parts/table.js";
import { resetOffsets } from "./group-reset.js";

/** @import { Sighting, Trend } from "../core/diagnosis.js" */
/** @import { Page, Resource, View } from "../core/view.js" */

/** Rates are over this long. */
const WATCH = 30_000;

/** @type {Page} */
export function group(view) {
  const { name } = view;
  /** @type {Sighting[]} */
  let sightings = [];
  /** @type {Resource<Api.Group>} */
  const group = view.resource(async () => {
    const sighting = { group: await view.read(path`groups/${name}`), time: performance.now() };
    sightings = [...sightings.filter(({ time }) => time > sighting.time - WATCH), sighting];
    return sighting.group;
  }, 2000);
  /** @type {Resource<Api.Transactions>} */
  const transactions = view.resource(() => view.read("transactions"), 5000);
  const afterReset = () => {
    sightings = [];
    return group.reload();
  };

  return () => {
    const { value } = group;
    const actions = value && [
      button("Delete group", () => remove(name), { kind: "danger" }),
      button("Reset offsets", () => resetOffsets(value, afterReset), { kind: "primary" }),
    ];
    const about =
      value &&
      named(
        [
          kindOf(value),
          value.protocol &&
            (value.protocol_type === "rocketmq" ? value.protocol : `${value.protocol} assignor`),
        ]
          .filter(Boolean)
          .join(" · "),
      );
    const trend = trendOf(sightings);
    return [
      heading(name, { parent: ["Groups", "groups"], beside: value && stateBadge(value), about, actions }),
      show(group, (group) => [
        summary(group, trend),
        h(
          "section",
          { class: "stack", "aria-label": "Diagnosis" },
          diagnose(group, trend, transactions.value?.transactions ?? []).map(({ tone, title, text, link }) =>
            notice(tone, title, visible(text), " ", link && h("a", { href: link[1] }, link[0])),
          ),
        ),
        card("Partitions", partitionTable(view, group, trend)),
        card("Members", memberTable(view, group)),
      ]),
    ];
  };
}

/**
 * @param {Api.Group} group
 * @param {Trend | undefined} trend
 */
function summary({ lag, members, partitions }, trend) {
  const age = partitions.reduce((most, it) => Math.max(most, timeBehind(it) ?? 0), 0);
  const hosts = new Set(members.map(({ host }) => host)).size;
  const over = trend ? `over the last ${duration(Math.round(trend.seconds) * 1000)}` : "measuring";
  return figures([
    {
      label: "Lag",
      value: count(lag),
      note: `in ${count(partitions.filter((it) => it.lag).length)} of ${plural(partitions.length, "partition")}`,
    },
    {
      label: "Behind by",
      value: age ? duration(age) : UNKNOWN,
      note: age ? "its oldest waiting message" : "nothing waits",
    },
    { label: "Arriving", value: trend ? `${brief(trend.produced)}/s` : UNKNOWN, note: over },
    { label: "Committed", value: trend ? `${brief(trend.consumed)}/s` : UNKNOWN, note: over },
    {
      label: "Members",
      value: count(members.length),
      note: hosts > 0 ? `on ${plural(hosts, "host")}` : "none is connected",
    },
  ]);
}

/**
 * @param {View} view
 * @param {Api.Group} group
 * @param {Trend | undefined} trend
 */
function partitionTable(view, { partitions, members }, trend) {
  const most = partitions.reduce((most, { lag }) => Math.max(most, lag ?? 0), 0);
  const clients = new Map(members.map(({ id, client_id }) => [id, client_id]));
  const stuck = new Set(trend?.stuck.map(nameOf));
  /** @param {Api.GroupPartition} partition */
  const reader = ({ member }) => (member === null ? undefined : (clients.get(member) ?? member));
  return table(view, {
    label: "Partitions",
    rows: partitions,
    key: nameOf,
    order: "-Lag",
    none: empty("No offsets", "The group has neither committed nor been assigned a partition."),
    columns: [
      { title: "Topic", by: ({ topic }) => topic, cell: ({ topic }) => link("topics", topic) },
      numbers("Partition", ({ partition }) => partition),
      {
        title: "Read by",
        kind: "grow",
        by: (it) => reader(it) ?? "",
        cell: (it) => [
          it.member === null
            ? h("span", { class: "muted" }, it.shared ? "Any member" : "Nobody")
            : named(reader(it) ?? ""),
          " ",
          it.member !== null && stuck.has(nameOf(it)) && badge("Stuck", "bad"),
        ],
      },
      numbers("Committed", ({ committed }) => committed),
      numbers("End", ({ end }) => end),
      TIME_BEHIND,
      gauges("Lag", ({ lag }) => lag, most),
      {
        title: "Next message",
        kind: "actions",
        cell: (it) =>
          Boolean(it.lag) &&
          h("a", { href: nextUnread(it), "aria-label": `Next message of ${nameOf(it)}` }, "Next message"),
      },
    ],
  });
}

/**
 * @param {View} view
 * @param {Api.Group} group
 */
function memberTable(view, { members, partitions }) {
  /** @type {Map<string | null, number>} */
  const lags = new Map();
  for (const { member, lag } of partitions) lags.set(member, (lags.get(member) ?? 0) + (lag ?? 0));
  const whole = total(partitions, ({ lag }) => lag);
  /** @param {Api.Assignment | null} assignment */
  const assigned = (assignment) => {
    const topics = Object.entries(assignment ?? {}).filter(([, partitions]) => partitions.length > 0);
    if (topics.length === 0) return h("span", { class: "muted" }, assignment ? "None" : UNKNOWN);
    return topics.map(([topic, partitions]) =>
      h("div", {}, named(topic), h("span", { class: "muted" }, ` ${ranges(partitions)}`)),
    );
  };
  return table(view, {
    label: "Members",
    prefix: "member-",
    rows: members,
    key: ({ id }) => id,
    order: "Client",
    none: empty("No members", "No consumer of this group is connected."),
    columns: [
      {
        title: "Client",
        by: (it) => it.client_id,
        cell: ({ id, client_id, instance_id }) => [
          h("b", {}, named(client_id)),
          id !== client_id && h("small", {}, named(instance_id ?? id)),
        ],
      },
      { title: "Host", by: ({ host }) => host, cell: ({ host }) => named(host.replace(/^\//, "")) },
      { title: "Partitions", kind: "wraps", cell: ({ assignment }) => assigned(assignment) },
      gauges("Lag", ({ id }) => lags.get(id), whole),
    ],
  });
}

/** @param {string} name */
function remove(name) {
  ask({
    title: "Delete this group?",
    action: "Delete",
    isDangerous: true,
    body: () =>
      h(
        "p",
        {},
        "The offsets of ",
        h("b", {}, named(name)),
        " are deleted for good. A consumer that joins it later starts where its own settings say.",
      ),
    submit: async () => {
      await call("DELETE", path`groups/${name}`);
      toast(`Deleted ${name}`);
      location.hash = href("groups");
    },
  });
}
