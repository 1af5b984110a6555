// A topic's messages as they are read: a page at a time, or as they arrive.

import { h } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { Reader } from "../core/reader.js";
import { follow } from "../core/tail.js";
import { button } from "./forms.js";
import { messageTable, PLACE_COLUMNS, permalink, placeOf } from "./message-table.js";
import { empty, failure, loading, problem } from "./notices.js";

/** @import { Children } from "../core/dom.js" */
/** @import { Plan } from "../core/reader.js" */
/** @import { View } from "../core/view.js" */
/** @import { Column } from "./table.js" */

/** Beyond this, those that were read first leave the page. */
const MAX_ROWS = 500;
const MAX_LIVE_ROWS = 100;

export class Listing {
  /** @type {Api.Message[]} */
  messages = [];
  /** @type {Reader | undefined} */
  reader;
  /** @type {unknown} */
  #error;
  #isReading = false;
  #skipped = 0;
  #view;
  #plan;
  #table;

  /**
   * @param {View} view
   * @param {Plan} plan
   * @param {{ isLive?: boolean, before?: Column<Api.Message>[] }} [terms]
   */
  constructor(view, plan, { isLive = false, before = PLACE_COLUMNS } = {}) {
    this.#view = view;
    this.#plan = plan;
    this.isLive = isLive;
    this.#table = messageTable(view, { key: placeOf, before, actions: (it) => permalink(plan.topic, it) });
    this.#readMore().then(() => isLive && this.#follow());
  }

  async #readMore() {
    [this.#isReading, this.#error] = [true, undefined];
    this.#view.redraw();
    try {
      this.reader ??= await Reader.open(this.#view, this.#plan);
      await this.reader.next((message) => {
        this.messages.push(message);
        // A search is slow enough to watch.
        if (this.#plan.filter) this.#view.redraw();
      });
    } catch (error) {
      this.#error = error;
    }
    this.messages = this.messages.slice(-MAX_ROWS);
    this.#isReading = false;
    this.#view.redraw();
  }

  #follow() {
    if (!this.reader) return;
    follow(this.#view, this.#plan, this.reader.ends, ({ messages, skipped, error }) => {
      if (!this.isLive) return false;
      this.messages = [...messages.reverse(), ...this.messages].slice(0, MAX_LIVE_ROWS);
      this.#skipped += skipped;
      this.#error = error;
      this.#view.redraw();
      return true;
    });
  }

  /** Keeps what is on the page. Older messages no longer follow on from it. */
  pause() {
    [this.isLive, this.reader] = [false, undefined];
    this.#view.redraw();
  }

  #status() {
    const shown = plural(this.messages.length, "message");
    if (this.isLive) {
      const skipped = this.#skipped > 0 && `; ${count(this.#skipped)} came too fast to show`;
      return [h("span", { class: "pulse" }), "Following new messages", skipped];
    }
    if (!this.reader || !this.#plan.filter) return shown;
    return `${shown} found in ${count(this.reader.offsets - this.reader.unread)} of ${count(this.reader.offsets)}`;
  }

  /** @param {Children} none What stands for a list without messages. */
  draw(none) {
    const { messages, reader } = this;
    if (messages.length === 0 && this.#error) return failure(this.#error, () => this.#view.reopen());
    if (messages.length === 0 && this.#isReading) return loading();
    const hasMore = !this.isLive && reader && !reader.isDone;
    const more = this.#plan.filter ? "Search on" : this.#plan.isBackwards ? "Show older" : "Show newer";
    const nothing = this.isLive
      ? empty("Waiting for messages")
      : hasMore
        ? empty("Nothing so far", null, "search")
        : none;
    const status = h(
      "div",
      { class: "pager" },
      h("span", { role: !this.isLive && "status" }, this.#status()),
      hasMore &&
        button(this.#isReading ? "Reading…" : more, () => this.#readMore(), { disabled: this.#isReading }),
    );
    const error = Boolean(this.#error) && problem(this.#error);
    const isFinished = messages.length === 0 && !hasMore && !this.isLive;
    return h(
      "div",
      {},
      this.isLive && [status, error],
      h("div", { "data-key": "messages" }, messages.length > 0 ? this.#table(messages) : nothing),
      !this.isLive && [error, !isFinished && status],
    );
  }
}
