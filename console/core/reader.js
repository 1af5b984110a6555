// Reads a topic's partitions as one list in the order of time, a page at a time, in either direction.

import { hasCode, path } from "./api.js";
import { total } from "./format.js";

/** @import { View } from "./view.js" */
/**
 * @typedef {object} Plan
 * @property {string} topic
 * @property {number[]} [partitions]
 * @property {Api.Point} from
 * @property {Api.Point} to
 * @property {boolean} isBackwards
 * @property {string} [filter] SQL92
 */
/**
 * The offsets from `low` up to `high` are unread. `ready` is in the order of reading.
 * @typedef {{ partition: number, low: number, high: number, step: number, ready: Api.Message[] }} Cursor
 */

const PAGE = 50;
/** The first guess at how many messages it takes to fill a page through a filter. */
const SIFTED_PAGE = 1000;
const MAX_STEP = 10_000;
const READS_AT_ONCE = 4;
/** A page ends early after this, so that a search that finds little can be watched and stopped. */
const PAGE_TIME = 3000;

export class Reader {
  /**
   * @param {View} view
   * @param {Plan} plan
   */
  static async open(view, plan) {
    /** @type {(at: Api.Point) => Promise<Api.Found[]>} */
    const find = (at) => view.read(path`topics/${plan.topic}/offsets`, { at, partitions: plan.partitions });
    const [lows, highs] = await Promise.all([find(plan.from), find(plan.to)]);
    const wanted = plan.filter ? SIFTED_PAGE : PAGE;
    const step = Math.min(Math.ceil((4 * wanted) / lows.length), wanted);
    const cursors = lows.map(({ partition, offset }, at) => {
      return { partition, low: offset, high: Math.max(highs[at]?.offset ?? 0, offset), step, ready: [] };
    });
    return new Reader(view, plan, cursors);
  }

  /**
   * @param {View} view
   * @param {Plan} plan
   * @param {Cursor[]} cursors
   */
  constructor(view, plan, cursors) {
    this.view = view;
    this.plan = plan;
    this.cursors = cursors;
    /** Where each partition ended when the reading began. */
    this.ends = cursors.map(({ partition, high }) => ({ partition, offset: high }));
    this.offsets = this.unread;
  }

  get unread() {
    return total(this.cursors, ({ low, high }) => high - low);
  }

  get isDone() {
    return this.cursors.every(({ low, high, ready }) => low >= high && ready.length === 0);
  }

  /**
   * Gives the next page to `take`, of which a failure loses nothing.
   * @param {(message: Api.Message) => void} take
   */
  async next(take) {
    const deadline = performance.now() + PAGE_TIME;
    const sign = this.plan.isBackwards ? -1 : 1;
    /** @param {Cursor} cursor */
    const turn = ({ ready }) => (ready[0] ? sign * ready[0].timestamp : Number.POSITIVE_INFINITY);
    for (let taken = 0; taken < PAGE; taken += 1) {
      while (performance.now() < deadline) {
        const dry = this.cursors.filter(({ low, high, ready }) => low < high && ready.length === 0);
        if (dry.length === 0) break;
        const reads = dry
          .sort((a, b) => a.step - b.step)
          .slice(0, READS_AT_ONCE)
          .map((it) => this.#fill(it));
        await Promise.allSettled(reads);
        await Promise.all(reads);
      }
      const message = this.cursors.reduce((a, b) => (turn(b) < turn(a) ? b : a)).ready.shift();
      if (!message) return;
      take(message);
    }
  }

  /** @param {Cursor} cursor */
  async #fill(cursor) {
    const { partition, low, high, step } = cursor;
    const { topic, filter, isBackwards } = this.plan;
    const from = isBackwards ? Math.max(low, high - step) : low;
    const found = [];
    let offset = from;
    try {
      do {
        const max_records = Math.min(step, high - offset);
        const request = { positions: [{ partition, offset }], max_records, filter };
        /** @type {Api.Fetched} */
        const { records, positions } = await this.view.read(path`topics/${topic}/fetch`, request);
        found.push(...records.filter((record) => record.offset < high));
        const next = positions[0]?.offset ?? offset;
        offset = next > offset ? Math.min(next, high) : high;
      } while (isBackwards && offset < high);
    } catch (error) {
      if (!hasCode(error, "offset_out_of_range")) throw error;
      // Retention has overtaken the reading.
      const [start] = await this.view.read(path`topics/${topic}/offsets`, {
        at: "start",
        partitions: [partition],
      });
      if (start.offset <= offset) throw error;
      cursor.low = Math.min(start.offset, high);
      return;
    }
    if (isBackwards) cursor.high = from;
    else cursor.low = offset;
    cursor.ready = isBackwards ? found.reverse() : found;
    if (found.length < Math.min(step, PAGE) / 2) cursor.step = Math.min(4 * step, MAX_STEP);
  }
}
