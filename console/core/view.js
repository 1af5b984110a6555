// What a page is given: its address, its data, and a way to be drawn again. Whatever the user has
// chosen lives in the address, so that every page can be bookmarked.

import { call, hasCode } from "./api.js";

/** @import { Children } from "./dom.js" */
/** @typedef {Record<string, string | number | null | undefined>} Choices */
/** @typedef {(view: View) => () => Children} Page */
/**
 * After a failure it keeps the value that it had.
 * @template T
 * @typedef {{ value?: T, error?: unknown, reload: () => Promise<void> }} Resource
 */

/**
 * The address of a page, or of the one for a topic or group in it.
 * @param {string} section
 * @param {string} [name]
 * @param {Choices} [choices]
 */
export function href(section, name, choices = {}) {
  const given = Object.entries(choices).filter(([, value]) => value != null && value !== "");
  const query = String(new URLSearchParams(given.map(([key, value]) => [key, String(value)])));
  return `#/${section}${name === undefined ? "" : `/${encodeURIComponent(name)}`}${query && `?${query}`}`;
}

/** @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export class View {
  #ending = new AbortController();
  /** Aborted when the user leaves the page. */
  signal = this.#ending.signal;
  #draw;
  #isStale = false;

  /**
   * @param {string} hash
   * @param {() => void} draw
   */
  constructor(hash, draw) {
    const [, section = "", name, query] = /^#?\/?([^/?]*)(?:\/([^?]*))?\??(.*)$/.exec(hash) ?? [];
    this.section = section;
    this.isNamed = name !== undefined;
    this.name = decode(name ?? "");
    /** @type {Record<string, string | undefined>} */
    this.choices = Object.fromEntries(new URLSearchParams(query));
    this.#draw = draw;
  }

  close() {
    this.#ending.abort();
  }

  redraw() {
    if (this.#isStale) return;
    this.#isStale = true;
    queueMicrotask(() => {
      this.#isStale = false;
      if (!this.signal.aborted) this.#draw();
    });
  }

  /** @param {Choices} changes */
  #with(changes) {
    return href(this.section, this.isNamed ? this.name : undefined, { ...this.choices, ...changes });
  }

  /**
   * Changes how the page shows what it has.
   * @param {Choices} changes
   */
  choose(changes) {
    history.replaceState(null, "", this.#with(changes));
    for (const [key, value] of Object.entries(changes)) this.choices[key] = String(value ?? "") || undefined;
    this.redraw();
  }

  /**
   * Opens the page anew, as a step in the browser's history.
   * @param {Choices} changes
   */
  reopen(changes = {}) {
    const next = this.#with(changes);
    if (next === location.hash) dispatchEvent(new Event("hashchange"));
    else location.hash = next;
  }

  /**
   * A request that ends when the user leaves.
   * @param {string} route
   * @param {object} [body]
   */
  read(route, body) {
    return call(body ? "POST" : "GET", route, body, this.signal);
  }

  /**
   * Waits, and then for as long as the tab is hidden. Says whether the page is still open.
   * @param {number} milliseconds
   */
  async pause(milliseconds) {
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
    while (document.hidden && !this.signal.aborted) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    return !this.signal.aborted;
  }

  /**
   * Loads something, and again `every` so many milliseconds, or less often if that is slow.
   * @template T
   * @param {(previous: T | undefined) => Promise<T>} load
   * @param {number} [every]
   * @returns {Resource<T>}
   */
  resource(load, every) {
    let newest = 0;
    /** @type {Resource<T>} */
    const resource = {
      reload: async () => {
        const attempt = ++newest;
        const outcome = await load(resource.value).then(
          (value) => ({ value, error: undefined }),
          (error) => ({ error }),
        );
        if (attempt === newest) Object.assign(resource, outcome);
        this.redraw();
      },
    };
    const refresh = async () => {
      let began;
      // Each refusal is a line in the audit log.
      const isRefused = () => hasCode(resource.error, "forbidden");
      do {
        began = performance.now();
        await resource.reload();
      } while (every && !isRefused() && (await this.pause(Math.max(every, 4 * (performance.now() - began)))));
    };
    refresh();
    return resource;
  }
}
