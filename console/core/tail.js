// Follows a topic's end. Where messages come faster than anybody can read, it shows samples.

import { hasCode, path } from "./api.js";
import { total } from "./format.js";

/** @import { Plan } from "./reader.js" */
/** @import { View } from "./view.js" */

const MAX_RECORDS = 100;
const WAIT = 3000;
const PAUSE = 300;
const RETRY_PAUSE = 2000;

/**
 * @param {View} view
 * @param {Plan} plan
 * @param {Api.Position[]} from
 * @param {(news: { messages: Api.Message[], skipped: number, error?: unknown }) => boolean} tell Says whether to go on.
 */
export async function follow(view, { topic, partitions, filter }, from, tell) {
  let positions = from;
  let isBehind = false;
  const reposition = async () => {
    /** @type {Api.Found[]} */
    const ends = await view.read(path`topics/${topic}/offsets`, { at: "end", partitions });
    const known = new Map(positions.map(({ partition, offset }) => [partition, offset]));
    const skipped = total(ends, ({ partition, offset }) => offset - (known.get(partition) ?? offset));
    positions = ends.map(({ partition, offset, start }) => {
      const isKept = !isBehind || !known.has(partition);
      return { partition, offset: isKept ? (known.get(partition) ?? start) : offset };
    });
    return isBehind ? skipped : 0;
  };
  for (let pause = 0, hasGrown = false; await view.pause(pause); ) {
    try {
      const skipped = isBehind || hasGrown ? await reposition() : 0;
      // Earlier positions are served first, so they take turns at the front.
      positions = [...positions.slice(1), ...positions.slice(0, 1)];
      const request = { positions, max_records: MAX_RECORDS, wait_ms: WAIT, filter };
      /** @type {Api.Fetched} */
      const fetched = await view.read(path`topics/${topic}/fetch`, request);
      positions = fetched.positions;
      isBehind = fetched.records.length === MAX_RECORDS;
      hasGrown = !partitions && fetched.partitions > positions.length;
      if (!tell({ messages: fetched.records.sort((a, b) => a.timestamp - b.timestamp), skipped })) return;
      pause = PAUSE;
    } catch (error) {
      isBehind = hasCode(error, "offset_out_of_range");
      const isWanted = tell({ messages: [], skipped: 0, error: isBehind ? undefined : error });
      if (!isWanted || hasCode(error, "forbidden", "unknown_topic")) return;
      pause = RETRY_PAUSE;
    }
  }
}
