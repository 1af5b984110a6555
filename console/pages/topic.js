// One topic: its figures and actions, its partitions and groups, and the tabs for the rest.

import { call, hasCode, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural, size, total } from "../core/format.js";
import { href } from "../core/view.js";
import { badge, card, heading, link, named, tabs } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { button, field, input, numberInput } from "../parts/forms.js";
import { TIME_BEHIND } from "../parts/group-labels.js";
import { empty, failure, notice, show, toast } from "../parts/notices.js";
import { PLACEMENT_COLUMNS } from "../parts/placement.js";
import { gauges, numbers, table } from "../parts/table.js";
import { messagesTab } from "./topic-messages.js";
import { sendMessage } from "./topic-send.js";
import { settingsTab } from "./topic-settings.js";
import { subscriptionsTab } from "./topic-subscriptions.js";

/** @import { Children } from "../core/dom.js" */
/** @import { Page, Resource, View } from "../core/view.js" */
/** @typedef {(view: View, topic: Resource<Api.Topic>) => () => Children} Tab */

/** @type {{ id: string | undefined, title: string, tab: Tab }[]} */
const TABS = [
  { id: undefined, title: "Messages", tab: messagesTab },
  { id: "partitions", title: "Partitions", tab: partitionsTab },
  { id: "groups", title: "Groups", tab: groupsTab },
  { id: "subscriptions", title: "Subscriptions", tab: subscriptionsTab },
  { id: "settings", title: "Settings", tab: settingsTab },
];

/** @param {Api.Partition} partition */
const messagesIn = ({ start, end }) => (start === null || end === null ? null : end - start);

/** @type {Page} */
export function topic(view) {
  const { name } = view;
  /** @type {Resource<Api.Topic>} */
  const topic = view.resource(() => view.read(path`topics/${name}`), 3000);
  const current = TABS.find(({ id }) => id === view.choices.tab);
  const content = (current?.tab ?? messagesTab)(view, topic);

  return () => {
    /** @type {[string, string]} */
    const parent = ["Topics", "topics"];
    if (hasCode(topic.error, "unknown_topic", "invalid_name", "forbidden")) {
      return [heading(name, { parent }), card(null, failure(topic.error, topic.reload))];
    }
    const { partitions, internal } = topic.value ?? {};
    const facts = partitions && [
      plural(total(partitions, messagesIn), "message"),
      size(total(partitions, (it) => it.bytes)),
      plural(partitions.length, "partition"),
      plural(partitions[0]?.replicas.length ?? 0, "replica"),
    ];
    const actions = !internal && [
      button("Delete topic", () => remove(name), { kind: "danger" }),
      button("Send message", () => sendMessage(view), { kind: "primary", picture: "send" }),
    ];
    return [
      heading(name, {
        parent,
        about: facts?.join(" · ") ?? "\u00a0",
        beside: internal && badge("Internal"),
        actions,
      }),
      tabs(
        "Topic",
        TABS.map((it) => [it.title, href("topics", name, { tab: it.id }), it === (current ?? TABS[0])]),
      ),
      h("div", { class: "stack", "data-key": current?.title }, content()),
    ];
  };
}

/** @type {Tab} */
function partitionsTab(view, topic) {
  return () =>
    show(topic, ({ partitions, internal }) => {
      const most = partitions.reduce((most, { bytes }) => Math.max(most, bytes ?? 0), 0);
      const add = button("Add partitions", () => addPartitions(topic, view.name, partitions.length), {
        picture: "add",
      });
      const list = table(view, {
        label: "Partitions",
        rows: partitions,
        key: ({ partition }) => partition,
        none: null,
        columns: [
          {
            title: "Partition",
            by: ({ partition }) => partition,
            cell: ({ partition, error }) => [
              h("a", { href: href("topics", view.name, { partition }) }, `Partition ${partition}`),
              error && h("small", {}, error),
            ],
          },
          ...PLACEMENT_COLUMNS,
          numbers("Start", (it) => it.start),
          numbers("End", (it) => it.end),
          numbers("Messages", messagesIn),
          gauges("Size", (it) => it.bytes, most, size),
        ],
      });
      return card(null, !internal && h("div", { class: "toolbar" }, add), list);
    });
}

/** @type {Tab} */
function groupsTab(view) {
  /** @type {Resource<Api.GroupLag[]>} */
  const groups = view.resource(() => view.read(path`topics/${view.name}/groups`), 3000);
  /** @param {Api.GroupLag[]} rows */
  const list = (rows) => {
    const most = Math.max(...rows.map(({ lag }) => lag ?? 0));
    return table(view, {
      label: "Groups",
      rows,
      key: ({ group }) => group,
      order: "-Lag",
      none: empty("No group reads this topic", "A group appears here once it has committed an offset."),
      columns: [
        {
          title: "Group",
          kind: "grow",
          by: ({ group }) => group,
          cell: ({ group }) => link("groups", group),
        },
        TIME_BEHIND,
        gauges("Lag", ({ lag }) => lag, most),
      ],
    });
  };
  return () => card(null, show(groups, list));
}

/**
 * @param {Resource<Api.Topic>} topic
 * @param {string} name
 * @param {number} present
 */
function addPartitions(topic, name, present) {
  ask({
    title: "Add partitions",
    action: "Add",
    body: () => [
      field("New total", numberInput("total", { required: true, min: present + 1, value: present + 1 }), {
        hint: `It has ${count(present)} now.`,
        isWide: true,
      }),
      notice(
        "warn",
        "This cannot be undone",
        "Keys will go to other partitions than before, so a key's new messages can be read before its old ones.",
      ),
    ],
    submit: async ({ total }) => {
      await call("PATCH", path`topics/${name}`, { partitions: Number(total) });
      toast(`${name} has ${plural(Number(total), "partition")}`);
      await topic.reload();
    },
  });
}

/** @param {string} name */
function remove(name) {
  ask({
    title: "Delete this topic?",
    action: "Delete",
    isDangerous: true,
    body: () => [
      h(
        "p",
        {},
        "All messages of ",
        h("b", {}, named(name)),
        " are deleted for good, also those that are delayed for it.",
      ),
      field("Type its name to confirm", input("name", { required: true }), { isWide: true }),
    ],
    submit: async (values) => {
      if (values.name !== name) throw new Error("that is not the topic's name");
      await call("DELETE", path`topics/${name}`);
      toast(`Deleted ${name}`);
      location.hash = href("topics");
    },
  });
}
