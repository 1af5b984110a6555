// The messages that wait for their time, or for their producer's decision.

import { call, now, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, plural, timestamp } from "../core/format.js";
import { badge, card, heading, link, named } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { button, form, topicChooser } from "../parts/forms.js";
import { glimpse } from "../parts/message.js";
import { messageTable } from "../parts/message-table.js";
import { empty, show, toast } from "../parts/notices.js";
import { numbers } from "../parts/table.js";

/** @import { Page, Resource } from "../core/view.js" */

/** @param {Api.Delayed} message */
function wait({ waits_for, due }) {
  if (waits_for === "decision") return badge("Undecided", "warn");
  const left = (due ?? 0) - now();
  return left > 0 ? `in ${duration(Math.ceil(left / 1000) * 1000)}` : badge("Due", "info");
}

/** @type {Page} */
export function delayed(view) {
  const { topic, after } = view.choices;
  /** @type {Resource<Api.DelayedList>} */
  const list = view.resource(() => view.read("delayed", { topic, after }), 3000);
  const chooser = topicChooser(view);

  /** @param {Api.Delayed} message */
  const withdraw = ({ topic, ticket, value }) =>
    ask({
      title: "Withdraw this message?",
      action: "Withdraw",
      isDangerous: true,
      body: () => [
        h("p", {}, "It will never reach ", h("b", {}, named(topic)), "."),
        h("pre", {}, glimpse(value)),
      ],
      submit: async () => {
        await call("POST", path`topics/${topic}/delayed/cancel`, { ticket });
        toast("The message is withdrawn");
        await list.reload();
      },
    });

  const table = messageTable(view, {
    key: (/** @type {Api.Delayed} */ { ticket }) => ticket,
    before: [
      { title: "Release", cell: wait },
      { title: "Due at", kind: "time", cell: ({ due }) => timestamp(due ?? -1) },
      { title: "Topic", cell: ({ topic }) => link("topics", topic) },
      numbers("Partition", ({ partition }) => partition),
    ],
    after: [
      {
        title: "Withdraw",
        kind: "actions",
        cell: (it) =>
          it.waits_for === "time" &&
          button("Withdraw", () => withdraw(it), { about: `message ${it.ticket}` }),
      },
    ],
  });

  /** @param {Api.DelayedList} list */
  const draw = ({ messages, next }) => {
    const none = next
      ? empty("Nothing in this stretch", "Later messages have not been looked through yet.", "search")
      : empty(
          "No message is waiting",
          "Delay levels, timers, half messages and the header ringmq.delay.ms hold messages here.",
          "delayed",
        );
    const pager = h(
      "div",
      { class: "pager" },
      h("span", { role: "status" }, `${plural(messages.length, "message")}, the soonest first`),
      button("Soonest", () => view.reopen({ after: null }), { disabled: !after }),
      button("Later", () => view.reopen({ after: next }), { disabled: !next }),
    );
    return h(
      "div",
      {},
      messages.length > 0 ? table(messages) : none,
      Boolean(messages.length > 0 || next || after) && pager,
    );
  };

  return () => [
    heading("Delayed messages", { about: "They wait for their time, or for their producer to commit them." }),
    card(
      null,
      form(
        { class: "toolbar" },
        ({ topic }) => view.reopen({ topic, after: null }),
        chooser({ placeholder: "All" }),
        h("button", {}, "Show"),
      ),
      show(list, draw),
    ),
  ];
}
