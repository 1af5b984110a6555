// Browsing and following a topic's messages.

import { h } from "../core/dom.js";
import { card } from "../parts/blocks.js";
import { button, field, form, input, numberInput, select, timeInput, timeOf } from "../parts/forms.js";
import { Listing } from "../parts/listing.js";
import { empty } from "../parts/notices.js";

/** @type {[string, string][]} */
const STARTS = [
  ["newest", "Newest"],
  ["oldest", "Oldest"],
  ["offset", "An offset"],
  ["time", "A time"],
];

/** @type {import("./topic.js").Tab} */
export function messagesTab(view) {
  const { from = "newest", offset, time, partition, filter, live } = view.choices;
  /** @type {Api.Point} */
  const start =
    from === "offset"
      ? { offset: Number(offset ?? 0) }
      : from === "time"
        ? { time: Number(time ?? 0) }
        : "start";
  const partitions = partition ? [Number(partition)] : undefined;
  const isBackwards = from === "newest";
  const listing = new Listing(
    view,
    { topic: view.name, partitions, from: start, to: "end", isBackwards, filter },
    { isLive: isBackwards && Boolean(live) },
  );
  let chosen = from;

  /** @param {import("../parts/forms.js").Values} values */
  const submit = ({ from, offset, time, partition, filter }) => {
    const isLive = from === "newest" && listing.isLive;
    view.reopen({
      from: from === "newest" ? null : from,
      offset,
      time: timeOf(time),
      partition,
      filter,
      live: isLive ? "on" : null,
      open: null,
    });
  };
  /** @param {{ currentTarget: HTMLSelectElement }} event */
  const onchange = (event) => {
    chosen = event.currentTarget.value;
    view.redraw();
  };
  const pause = () => {
    listing.pause();
    view.choose({ live: null });
  };
  const follow = () => view.reopen({ live: "on", from: null, offset: null, time: null, open: null });

  return () =>
    card(
      null,
      form(
        { class: "toolbar" },
        submit,
        field("Start at", select("from", STARTS, from, { onchange })),
        chosen === "offset"
          ? [field("Offset", numberInput("offset", { required: true, value: offset }))]
          : [],
        chosen === "time" ? [field("Time", timeInput("time", time, { required: true }))] : [],
        field("Partition", numberInput("partition", { placeholder: "All", value: partition })),
        field(
          "SQL92 filter on headers",
          input("filter", { class: "mono", placeholder: "TAGS = 'paid' AND amount > 100", value: filter }),
          { isWide: true },
        ),
        h("button", {}, "Show"),
        listing.isLive
          ? button("Pause", pause, { picture: "pause" })
          : button("Follow", follow, { picture: "play" }),
      ),
      listing.draw(
        filter || !isBackwards
          ? empty("No message matches", null, "search")
          : empty("No messages", "Send one, or choose Follow to see them arrive."),
      ),
    );
}
