// Moving a group's offsets. Nothing moves until the user has seen what would.

import { call, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural, total } from "../core/format.js";
import { named } from "../parts/blocks.js";
import { ask, STAY } from "../parts/dialog.js";
import { field, numberInput, select, timeInput, timeOf } from "../parts/forms.js";
import { notice, toast } from "../parts/notices.js";
import { grid, plainHeader } from "../parts/table.js";

/** @import { Values } from "../parts/forms.js" */

const MAX_ROWS = 100;
/** @type {[string, string][]} */
const TARGETS = [
  ["start", "The oldest message"],
  ["end", "The end"],
  ["time", "A time"],
  ["offset", "An offset"],
];

/** @param {Values} values */
function requestFor({ to, time, offset, topic, partition }) {
  return {
    to: to === "time" ? { time: timeOf(time) } : to === "offset" ? { offset: Number(offset) } : to,
    topics: topic ? [topic] : undefined,
    partitions: partition ? [Number(partition)] : undefined,
  };
}

/** @param {Api.MovedOffset} move */
const distance = ({ offset, previous }) => offset - (previous ?? offset);

/** @param {Api.MovedOffset[]} moves */
function preview(moves) {
  const skipped = total(moves, (move) => Math.max(distance(move), 0));
  const repeated = total(moves, (move) => Math.max(-distance(move), 0));
  const effects = [
    skipped > 0 && `skip ${plural(skipped, "message")}`,
    repeated > 0 && `read ${plural(repeated, "message")} again`,
  ].filter(Boolean);
  const head = ["Partition", "Now", "After", "Change"].map((title) => ({ title, kind: "number" }));
  const rows = moves.slice(0, MAX_ROWS).map((move) => {
    const cells = [move.partition, move.previous, move.offset].map(count);
    cells.push(move.previous === null ? "new" : (distance(move) > 0 ? "+" : "") + count(distance(move)));
    return h(
      "tr",
      {},
      h("td", {}, named(move.topic)),
      cells.map((text) => h("td", { class: "number" }, text)),
    );
  });
  return h(
    "div",
    { class: "stack", role: "status" },
    notice(
      skipped > 0 ? "warn" : "info",
      effects.length > 0 ? `The group will ${effects.join(" and ")}` : "No committed offset will change",
    ),
    h(
      "div",
      { class: "card preview" },
      grid("Preview", [{ title: "Topic" }, ...head].map(plainHeader), rows),
    ),
    moves.length > MAX_ROWS &&
      h("p", { class: "muted" }, `These are ${MAX_ROWS} of ${plural(moves.length, "partition")}.`),
  );
}

/**
 * @param {Api.Group} group
 * @param {() => Promise<void>} done
 */
export function resetOffsets({ name, members, partitions }, done) {
  /** @type {[string, string][]} */
  const topics = [...new Set(partitions.map(({ topic }) => topic))].map((topic) => [topic, topic]);
  /** @type {{ request: string, moves: Api.MovedOffset[] } | undefined} */
  let tried;
  /** @param {Values} values */
  const previewed = (values) =>
    tried?.request === JSON.stringify(requestFor(values)) ? tried.moves : undefined;

  ask({
    title: "Reset offsets",
    action: (values) => (previewed(values) ? "Reset" : "Preview"),
    body: (values) => {
      const moves = previewed(values);
      return [
        members.length > 0 &&
          notice(
            "warn",
            "Stop its consumers first",
            `The group has ${plural(members.length, "member")}, whose next commit would undo a reset.`,
          ),
        field("Topic", select("topic", [["", "All"], ...topics], "")),
        field("Partition", numberInput("partition", { placeholder: "All" })),
        field("Move to", select("to", TARGETS, "start")),
        values.to === "time" && field("Time", timeInput("time", undefined, { required: true })),
        values.to === "offset" && field("Offset", numberInput("offset", { required: true })),
        moves && preview(moves),
      ];
    },
    submit: async (values) => {
      const request = requestFor(values);
      const dry_run = !previewed(values);
      const moves = await call("POST", path`groups/${name}/reset`, { ...request, dry_run });
      if (dry_run) {
        tried = { request: JSON.stringify(request), moves };
        return STAY;
      }
      toast(`Reset ${plural(moves.length, "partition")}`);
      return done();
    },
  });
}
