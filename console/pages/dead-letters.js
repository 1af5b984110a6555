// The topics in which messages end up that no consumer could handle, and sending those again.

import { call, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { plural, size, UNKNOWN } from "../core/format.js";
import { header } from "../core/payload.js";
import { href } from "../core/view.js";
import { badge, card, heading, link, named } from "../parts/blocks.js";
import { ask } from "../parts/dialog.js";
import { button, field, input, nameFilter } from "../parts/forms.js";
import { Listing } from "../parts/listing.js";
import { PLACE_COLUMNS, placeOf } from "../parts/message-table.js";
import { empty, show, toast } from "../parts/notices.js";
import { numbers, table } from "../parts/table.js";

/** @import { Page, Resource } from "../core/view.js" */

const GROUP_PREFIX = "%DLQ%";
const UNDECIDED = "TRANS_CHECK_MAX_TIME_TOPIC";
/** Kafka has no dead letters of its own, but its frameworks name their topics so. */
const KAFKA_SUFFIX = /[._-](dlq|dlt)$/i;
/** RocketMQ's, Spring's and Kafka Connect's. */
const ORIGIN_HEADERS = ["RETRY_TOPIC", "REAL_TOPIC", "kafka_dlt-original-topic", "__connect.errors.topic"];
/** As many as one request takes. */
const MAX_RESENT = 100;

/** @param {string} topic */
const groupOf = (topic) => (topic.startsWith(GROUP_PREFIX) ? topic.slice(GROUP_PREFIX.length) : undefined);

/** @param {Api.Message} message */
const originOf = (message) => ORIGIN_HEADERS.map((name) => header(message, name)).find(Boolean);

/** @param {string} topic */
function source(topic) {
  const group = groupOf(topic);
  if (group !== undefined) return ["Given up by the group ", link("groups", group)];
  return topic === UNDECIDED
    ? "Half messages that their producers never decided"
    : "A Kafka application's, to judge by its name";
}

/** @type {Page} */
export function deadLetterTopics(view) {
  /** @type {Resource<Api.TopicSummary[]>} */
  const all = view.resource(async () => {
    /** @type {Api.TopicSummary[]} */
    const topics = await view.read("topics");
    return topics.filter(({ name }) => groupOf(name) || name === UNDECIDED || KAFKA_SUFFIX.test(name));
  }, 5000);

  return () => {
    const [filter, matches] = nameFilter(view, "Filter topics");
    /** @param {Api.TopicSummary[]} topics */
    const list = (topics) =>
      table(view, {
        label: "Dead-letter topics",
        rows: topics.filter(({ name }) => matches(name)),
        key: ({ name }) => name,
        order: "-Messages",
        none:
          topics.length > 0
            ? empty("No topic matches", null, "search")
            : empty(
                "No dead letters",
                "RocketMQ's %DLQ% topics appear here, and those whose names end in .dlq or .dlt.",
                "letters",
              ),
        columns: [
          { title: "Topic", by: ({ name }) => name, cell: ({ name }) => link("dead-letters", name) },
          { title: "Source", kind: "grow", cell: ({ name }) => source(name) },
          numbers("Messages", ({ messages }) => messages),
          numbers("Size", ({ bytes }) => bytes, size),
        ],
      });
    return [
      heading("Dead letters", { about: "Messages that their consumers have given up on." }),
      card(null, h("div", { class: "toolbar" }, filter), show(all, list)),
    ];
  };
}

/** @type {Page} */
export function deadLetters(view) {
  const topic = view.name;
  /** @type {Set<Api.Message>} */
  const chosen = new Set();
  /** @type {WeakSet<Api.Message>} */
  const resent = new WeakSet();

  /** @param {Api.Message} message */
  const checkbox = (message) => {
    const onchange = () => {
      if (!chosen.delete(message)) chosen.add(message);
      view.redraw();
    };
    return h("input", {
      type: "checkbox",
      "aria-label": `Select ${placeOf(message)}`,
      checked: chosen.has(message),
      onchange,
    });
  };
  const listing = new Listing(
    view,
    { topic, from: "start", to: "end", isBackwards: true },
    {
      before: [
        { title: "Select", kind: "actions", cell: checkbox },
        ...PLACE_COLUMNS,
        {
          title: "First sent to",
          cell: (it) => [named(originOf(it) ?? UNKNOWN), " ", resent.has(it) && badge("Resent", "good")],
        },
      ],
    },
  );

  const resend = () => {
    const group = groupOf(topic);
    const origins = new Set([...chosen].map(originOf));
    const guess = origins.size === 1 ? [...origins][0] : undefined;
    ask({
      title: `Resend ${plural(chosen.size, "message")}`,
      action: "Resend",
      body: () => [
        h(
          "p",
          {},
          group && ["Only the group ", h("b", {}, named(group)), " gets them again, with all its retries. "],
          "The dead letters stay here.",
        ),
        !group &&
          field("To the topic", input("to", { required: true, value: guess }), {
            hint: "Every group that reads it gets them.",
            isWide: true,
          }),
      ],
      submit: async ({ to }) => {
        const waiting = [...chosen].sort((a, b) => a.offset - b.offset);
        for (let at = 0; at < waiting.length; at += MAX_RESENT) {
          const some = waiting.slice(at, at + MAX_RESENT);
          const positions = some.map(({ partition, offset }) => ({ partition, offset }));
          await call("POST", path`topics/${topic}/resend`, { positions, to });
          for (const message of some) {
            chosen.delete(message);
            resent.add(message);
          }
          view.redraw();
        }
        toast(`Resent ${plural(waiting.length, "message")}`);
      },
    });
  };

  const discard = () =>
    ask({
      title: `Discard ${plural(listing.reader?.offsets ?? 0, "dead letter")}?`,
      action: "Discard",
      isDangerous: true,
      body: () =>
        h(
          "p",
          {},
          "They are deleted for good, whether or not they were resent. Any that have come since this page was opened stay.",
        ),
      submit: async () => {
        for (const { partition, offset } of listing.reader?.ends ?? []) {
          await call("POST", path`topics/${topic}/delete-records`, {
            before: { offset },
            partitions: [partition],
          });
        }
        toast("The dead letters are discarded");
        view.reopen();
      },
    });

  return () => {
    const isAll = listing.messages.every((message) => chosen.has(message)) && chosen.size > 0;
    const selectAll = () => {
      chosen.clear();
      for (const message of isAll ? [] : listing.messages) chosen.add(message);
      view.redraw();
    };
    const isEmpty = listing.messages.length === 0;
    const toolbar = h(
      "div",
      { class: "toolbar" },
      button(isAll ? "Select none" : "Select all shown", selectAll, { disabled: isEmpty }),
      button(chosen.size > 0 ? `Resend ${chosen.size}` : "Resend", resend, {
        kind: "primary",
        picture: "send",
        disabled: chosen.size === 0,
      }),
    );
    const actions = [
      h("a", { class: "button", href: href("topics", topic) }, "Open as a topic"),
      button("Discard all", discard, { kind: "danger", disabled: isEmpty }),
    ];
    return [
      heading(topic, { parent: ["Dead letters", "dead-letters"], about: source(topic), actions }),
      card(null, toolbar, listing.draw(empty("No dead letters", null, "letters"))),
    ];
  };
}
