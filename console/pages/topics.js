// All topics, and creating one.

import { call } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural, size, total } from "../core/format.js";
import { href } from "../core/view.js";
import { badge, card, heading, link } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { button, field, input, nameFilter, numberInput, numberOf, pairsOf, select } from "../parts/forms.js";
import { empty, show, toast } from "../parts/notices.js";
import { gauges, numbers, table } from "../parts/table.js";

/** @import { Page, Resource } from "../core/view.js" */

/** @param {Api.TopicSummary} topic */
const isHidden = ({ name, internal }) => internal || name.startsWith("%RETRY%");

/** @type {Page} */
export function topics(view) {
  /** @type {Resource<Api.TopicSummary[]>} */
  const all = view.resource(() => view.read("topics"), 5000);

  return () => {
    const [filter, matches] = nameFilter(view, "Filter topics");
    const hasHidden = Boolean(view.choices.internal);
    const onchange = () => view.choose({ internal: hasHidden ? null : "shown", page: null });
    const listed = all.value?.filter((topic) => hasHidden || !isHidden(topic)) ?? [];
    const rows = listed.filter(({ name }) => matches(name));
    const most = rows.reduce((most, { bytes }) => Math.max(most, bytes), 0);
    const about =
      all.value &&
      `${plural(listed.length, "topic")}, ${plural(
        total(listed, (it) => it.partitions),
        "partition",
      )}, ${size(total(listed, (it) => it.bytes))}`;
    return [
      heading("Topics", {
        about: about ?? "\u00a0",
        actions: button("Create topic", create, { kind: "primary", picture: "add" }),
      }),
      card(
        null,
        h(
          "div",
          { class: "toolbar" },
          filter,
          h(
            "label",
            { class: "row" },
            h("input", { type: "checkbox", checked: hasHidden, onchange }),
            "Internal and retry topics",
          ),
        ),
        show(all, () =>
          table(view, {
            label: "Topics",
            rows,
            key: ({ name }) => name,
            order: "Name",
            none:
              listed.length > 0
                ? empty("No topic matches", null, "search")
                : empty("No topics yet", "Create one here, or send a message to one with any client."),
            columns: [
              {
                title: "Name",
                kind: "grow",
                by: ({ name }) => name,
                cell: ({ name, internal, unavailable }) => [
                  link("topics", name),
                  " ",
                  internal && badge("Internal"),
                  unavailable > 0 && badge(`${count(unavailable)} unavailable`, "bad"),
                ],
              },
              numbers("Partitions", (it) => it.partitions),
              numbers("Messages", (it) => it.messages),
              gauges("Size", (it) => it.bytes, most, size),
            ],
          }),
        ),
      ),
    ];
  };
}

function create() {
  const usual = { placeholder: "The node's default", min: 1 };
  ask({
    title: "Create a topic",
    action: "Create",
    body: () => [
      field("Name", input("name", { required: true }), { isWide: true }),
      field("Partitions", numberInput("partitions", usual)),
      field("Replicas", numberInput("replicas", usual)),
      field(
        "Cleanup",
        select(
          "policy",
          [
            ["", "The node's default"],
            ["delete", "Delete old messages"],
            ["compact", "Keep the last of each key"],
            ["compact,delete", "Both"],
          ],
          "",
        ),
      ),
      field("Retention", input("retention", { placeholder: "Such as 12h or 7d" })),
      field(
        "Other settings",
        h("textarea", { name: "settings", rows: 2, spellcheck: "false", placeholder: "key.index=true" }),
        { hint: "One key=value a line.", isWide: true },
      ),
    ],
    submit: async ({ name = "", partitions, replicas, policy, retention, settings: others }) => {
      const settings = {
        "cleanup.policy": policy || undefined,
        "retention.ms": retention || undefined,
        ...Object.fromEntries(pairsOf(others)),
      };
      await call("POST", "topics", {
        name,
        partitions: numberOf(partitions),
        replicas: numberOf(replicas),
        settings,
      });
      toast(`Created ${name}`);
      location.hash = href("topics", name);
    },
  });
}
