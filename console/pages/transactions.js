// Kafka transactions that are not finished, and so hold readers back.

import { call, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { capitalised, count, duration, ranges, total } from "../core/format.js";
import { badge, card, heading, link, named } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { button } from "../parts/forms.js";
import { empty, notice, show, toast } from "../parts/notices.js";
import { gauges, numbers, table } from "../parts/table.js";

/** @import { Page, Resource } from "../core/view.js" */

/** @param {Api.Transaction} transaction */
const heldBack = ({ partitions }) => total(partitions, ({ held_back }) => held_back);

/** @param {Api.Transaction} transaction */
function participants({ partitions, groups }) {
  const topics = [...new Set(partitions.map(({ topic }) => topic))];
  /** @param {string} topic */
  const indexes = (topic) =>
    partitions
      .filter((it) => it.topic === topic)
      .map((it) => it.partition)
      .sort((a, b) => a - b);
  return [
    topics.map((topic) =>
      h("div", {}, link("topics", topic), h("span", { class: "muted" }, ` ${ranges(indexes(topic))}`)),
    ),
    groups.map((group) => h("div", {}, h("span", { class: "muted" }, "offsets of "), link("groups", group))),
  ];
}

/** @type {Page} */
export function transactions(view) {
  /** @type {Resource<Api.Transactions>} */
  const all = view.resource(() => view.read("transactions"), 2000);

  /** @param {Api.Transaction} transaction */
  const abort = ({ id }) =>
    ask({
      title: "Abort this transaction?",
      action: "Abort",
      isDangerous: true,
      body: () =>
        h(
          "p",
          {},
          "What ",
          h("b", {}, named(id)),
          " has written in it is discarded, and readers go on. If its producer is still running, it gets an error.",
        ),
      submit: async () => {
        await call("POST", path`transactions/${id}/abort`, {});
        toast(`Aborted ${id}`);
        await all.reload();
      },
    });

  /** @param {Api.Transactions} transactions */
  const draw = ({ transactions: rows, truncated }) => {
    const most = Math.max(...rows.map(heldBack));
    const list = table(view, {
      label: "Transactions",
      rows,
      key: ({ id }) => id,
      order: "-Open for",
      none: empty("No transaction is open", "Nothing holds readers back.", "transactions"),
      columns: [
        {
          title: "Transactional id",
          by: ({ id }) => id,
          cell: ({ id, producer_id }) => [h("b", {}, named(id)), h("small", {}, `producer ${producer_id}`)],
        },
        {
          title: "State",
          cell: ({ state }) => badge(capitalised(state), state === "open" ? "info" : "warn"),
        },
        { title: "Writes to", kind: "wraps", cell: participants },
        numbers(
          "Open for",
          (it) => it.age_ms,
          (age) => duration(Math.max(age ?? 0, 0)),
        ),
        numbers(
          "Timeout",
          (it) => it.timeout_ms,
          (timeout) => duration(timeout ?? 0),
        ),
        gauges("Held back", heldBack, most),
        {
          title: "Abort",
          kind: "actions",
          cell: (it) =>
            it.state === "open" && button("Abort", () => abort(it), { kind: "danger", about: it.id }),
        },
      ],
    });
    return [truncated && notice("info", `These are the oldest ${count(rows.length)}`), card(null, list)];
  };

  return () => [
    heading("Transactions", {
      about:
        "Kafka consumers with read_committed cannot read past the oldest open transaction in a partition.",
    }),
    show(all, draw),
  ];
}
