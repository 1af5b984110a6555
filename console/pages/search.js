// Finding messages by key, by id, by time, or with SQL92.

import { hasCode, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { encode } from "../core/payload.js";
import { href } from "../core/view.js";
import { card, heading, link, tabs } from "../parts/blocks.js";
import { field, form, input, select, timeInput, timeOf, topicChooser } from "../parts/forms.js";
import { Listing } from "../parts/listing.js";
import { messageTable, PLACE_COLUMNS, permalink, placeOf } from "../parts/message-table.js";
import { empty, notice, show } from "../parts/notices.js";

/** @import { Children } from "../core/dom.js" */
/** @import { Page, View } from "../core/view.js" */
/** @typedef {{ topic: string, held?: boolean, records: Api.Message[], truncated?: boolean }} Hits */

const MAX_MATCHES = 200;

const WAYS = [
  {
    by: undefined,
    title: "By key",
    help: "It finds a Kafka key, or any of a RocketMQ message's keys. On a large topic, set key.index=true to make it quick.",
  },
  {
    by: "id",
    title: "By id",
    help: "RocketMQ's offsetMsgId needs no topic. Its msgId, the unique key, does.",
  },
  {
    by: "time",
    title: "By time",
    help: "It lists the messages of a stretch of time, the oldest first. Times are in this browser's zone.",
  },
  {
    by: "sql",
    title: "With SQL92",
    help: "The filter sees a message's headers, as a RocketMQ consumer's does. The newest come first.",
  },
];

const nothing = () => empty("No message matches", null, "search");

/** @type {Page} */
export function search(view) {
  const { by, topic, text, encoding, from, to } = view.choices;
  const way = WAYS.find((way) => way.by === by);
  const chooser = topicChooser(view);
  const isAsked = by === "id" ? text : topic && (by === "time" ? from : text);
  const results = isAsked && (by === "time" || by === "sql" ? scan(view) : lookUp(view));

  /** @param {import("../parts/forms.js").Values} values */
  const submit = ({ topic, text, encoding, from, to }) =>
    view.reopen({
      topic,
      text,
      encoding: encoding === "hex" ? encoding : null,
      from: timeOf(from),
      to: timeOf(to),
    });

  return () => {
    const label = by === "id" ? "Message id" : by === "sql" ? "Filter" : "Key";
    const placeholder = by === "sql" && "TAGS = 'paid' AND amount > 100";
    const fields = [
      ...chooser({ required: by !== "id" }),
      by !== "time" &&
        field(label, input("text", { class: "mono", required: true, value: text, placeholder }), {
          isWide: true,
        }),
      !by &&
        field(
          "The key is",
          select(
            "encoding",
            [
              ["text", "Text"],
              ["hex", "Hexadecimal"],
            ],
            encoding ?? "text",
          ),
        ),
      by !== "id" && by !== "time" && h("div", { class: "break" }),
      by !== "id" && field("From", timeInput("from", from, { required: by === "time" })),
      by !== "id" && field("Until", timeInput("to", to)),
    ];
    return [
      heading("Search"),
      tabs(
        "Ways to search",
        WAYS.map((it) => [it.title, href("search", undefined, { by: it.by, topic }), it === way]),
      ),
      card(
        null,
        form(
          { class: "toolbar", "data-key": label + by },
          submit,
          fields,
          h("button", { class: "primary" }, "Search"),
        ),
        results ? results() : empty("Search a topic's messages", way?.help, "search"),
      ),
    ];
  };
}

/**
 * The form has whole seconds, and the last one counts.
 * @param {View} view
 */
function timesOf({ choices: { from, to } }) {
  return { from: from ? Number(from) : undefined, to: to ? Number(to) + 999 : undefined };
}

/**
 * @param {View} view
 * @returns {() => Children}
 */
function scan(view) {
  const { by, topic = "", text } = view.choices;
  const { from, to } = timesOf(view);
  const listing = new Listing(view, {
    topic,
    from: from === undefined ? "start" : { time: from },
    to: to === undefined ? "end" : { time: to + 1 },
    isBackwards: by === "sql",
    filter: by === "sql" ? text : undefined,
  });
  return () => listing.draw(nothing());
}

/**
 * @param {View} view
 * @returns {Promise<Hits>}
 */
async function find(view) {
  const { by, topic, text = "", encoding } = view.choices;
  if (by === "id") {
    try {
      /** @type {Api.FoundMessage} */
      const { record, ...rest } = await view.read(path`messages/${text.trim()}`);
      return { ...rest, records: [record] };
    } catch (error) {
      if (!topic || !hasCode(error, "unknown_message", "invalid_name")) throw error;
    }
  }
  const question = {
    key: by === "id" ? text.trim() : encode(text, encoding),
    ...timesOf(view),
    limit: MAX_MATCHES,
  };
  return { topic, ...(await view.read(path`topics/${topic ?? ""}/query`, question)) };
}

/**
 * @param {View} view
 * @returns {() => Children}
 */
function lookUp(view) {
  const hits = view.resource(() => find(view));
  const list = messageTable(view, {
    key: placeOf,
    before: PLACE_COLUMNS,
    actions: (message) => hits.value && !hits.value.held && permalink(hits.value.topic, message),
  });
  /** @param {Hits} hits */
  const draw = ({ topic, held, records, truncated }) => {
    if (records.length === 0) return nothing();
    const found = truncated
      ? `The newest ${count(records.length)} of more`
      : plural(records.length, "message");
    return h(
      "div",
      {},
      held &&
        h(
          "div",
          { class: "problem" },
          notice(
            "info",
            "This message was delayed, or part of a transaction",
            "Once it is released it has another id and offset.",
          ),
        ),
      list(records),
      h("div", { class: "pager" }, h("span", { role: "status" }, found, " in ", link("topics", topic))),
    );
  };
  return () => show(hits, draw);
}
