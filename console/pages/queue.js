// One AMQP queue: its depth, what holds for it, and its bindings.

import { call, hasCode } from "../core/api.js";
import { h } from "../core/dom.js";
import { capitalised, count, duration, plural, UNKNOWN } from "../core/format.js";
import { href } from "../core/view.js";
import { badge, card, figures, heading, link, named } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { button, field, input } from "../parts/forms.js";
import { timeBehind } from "../parts/group-labels.js";
import { failure, show, toast } from "../parts/notices.js";
import { table } from "../parts/table.js";
import { addBinding, bindingsCard, features, placeOf, spelled } from "../parts/topology.js";

/** @import { Page, Resource, View } from "../core/view.js" */

/** @type {Page} */
export function queue(view) {
  const place = placeOf(view);
  /** @type {Resource<Api.QueueDetail>} */
  const queue = view.resource(() => view.read("queues/describe", place), 2000);

  return () => {
    /** @type {[string, string]} */
    const parent = ["Queues", "queues"];
    if (hasCode(queue.error, "unknown_name", "forbidden")) {
      return [heading(place.name, { parent }), card(null, failure(queue.error, queue.reload))];
    }
    const it = queue.value;
    const about = it && [
      `${capitalised(it.type)} · vhost `,
      named(it.vhost),
      it.shared ? " · works through the topic " : " · kept in the topic ",
      link("topics", it.topic),
    ];
    // Only its own connection can change an exclusive queue.
    const actions = it &&
      !it.exclusive && [
        button("Delete queue", () => remove(it), { kind: "danger" }),
        it.type !== "stream" && button("Purge", () => purge(it, queue.reload), { kind: "danger" }),
        button("Add binding", () => addBinding({ vhost: it.vhost, destination: it.name }, queue.reload), {
          kind: "primary",
          picture: "add",
        }),
      ];
    return [
      heading(place.name, { parent, about: about ?? "\u00a0", beside: it && features(it), actions }),
      show(queue, (it) => [
        depth(it),
        settings(view, it),
        bindingsCard(view, it.bindings, queue.reload, "The default exchange routes to it by its name."),
      ]),
    ];
  };
}

/** @param {Api.QueueDetail} it */
function depth(it) {
  if (it.type === "stream") {
    return figures([{ label: "Messages", value: count(it.ready), note: "Reading deletes none" }]);
  }
  const age = timeBehind(it);
  const isUnserved = it.consumers === 0 && Boolean(it.ready);
  return figures([
    { label: "Ready", value: count(it.ready), note: it.ready === null ? "No leader" : "Wait for a consumer" },
    { label: "Unsettled", value: count(it.unsettled), note: "Delivered, not acknowledged" },
    { label: "Consumers", value: count(it.consumers), tone: isUnserved && "warn" },
    {
      label: "Behind by",
      value: age === null ? UNKNOWN : duration(age),
      note: "Age of the first that waits",
    },
  ]);
}

/**
 * @param {View} view
 * @param {Api.QueueDetail} it
 */
function settings(view, { in_effect, by_policy, arguments: given, without_effect, policy }) {
  const rows = [
    ...Object.entries(in_effect).map(([key, value]) => {
      const isByPolicy = key in by_policy && given[`x-${key}`] !== value;
      const other = `x-${key}` in given ? "Argument" : "Default";
      return { key, value, source: isByPolicy ? ["Policy ", named(policy ?? "")] : other };
    }),
    ...without_effect.map((key) => ({ key, value: given[key], source: badge("No effect") })),
  ];
  const list = table(view, {
    label: "Settings",
    prefix: "settings-",
    rows,
    key: ({ key }) => key,
    none: null,
    columns: [
      { title: "Setting", kind: "mono", cell: ({ key }) => named(key) },
      { title: "Value", kind: "mono", cell: ({ value }) => named(spelled(value)) },
      { title: "From", kind: "grow", cell: ({ source }) => source },
    ],
  });
  return rows.length > 0 && card("Settings", list);
}

/**
 * @param {Api.Place} place
 * @param {() => Promise<void>} reload
 */
function purge({ vhost, name }, reload) {
  ask({
    title: "Purge this queue?",
    action: "Purge",
    isDangerous: true,
    body: () =>
      h("p", {}, "The ready messages of ", h("b", {}, named(name)), " are dropped. Unsettled ones stay."),
    submit: async () => {
      const { messages } = await call("POST", "queues/purge", { vhost, name });
      toast(`Purged ${plural(messages, "message")}`);
      await reload();
    },
  });
}

/** @param {Api.Queue} queue */
function remove({ vhost, name, shared }) {
  const fate = shared ? " is deleted. Its topic stays." : " and its messages are deleted for good.";
  ask({
    title: "Delete this queue?",
    action: "Delete",
    isDangerous: true,
    body: () => [
      h("p", {}, h("b", {}, named(name)), fate),
      field("Type its name to confirm", input("name", { required: true }), { isWide: true }),
    ],
    submit: async (values) => {
      if (values.name !== name) throw new Error("that is not the queue's name");
      await call("POST", "queues/delete", { vhost, name });
      toast(`Deleted ${name}`);
      location.hash = href("queues");
    },
  });
}
