// Line icons, on a grid of 24.

import { svg } from "../core/dom.js";

const RING = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18";

const PATHS = {
  overview: "M3 13h4l3-8 4 14 3-6h4",
  nodes: "M4 4h16v7H4zM4 14h16v6H4zM8 7.5h.01M8 17h.01",
  topics: "M12 3l9 4.5-9 4.5-9-4.5zM3 12l9 4.5 9-4.5M3 16.5l9 4.5 9-4.5",
  groups:
    "M9 4a3.5 3.5 0 1 0 0 7a3.5 3.5 0 0 0 0-7M2.5 20a6.5 6 0 0 1 13 0M16 4.5a3.5 3.5 0 0 1 0 6M18.5 14.8a6 6 0 0 1 3 5.2",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13M15.5 15.5l5 5",
  delayed: `${RING}M12 7v5l3.5 2`,
  queues: "M3 7h18v10H3zM9 7v10M13 7v10M17 7v10",
  exchanges: "M3 12h6l6-6h6M9 12l6 6h6M18 3l3 3-3 3M18 15l3 3-3 3",
  letters: "M3 5h18v14H3zM3 6l9 7 9-7",
  transactions: "M4 8h15M15 4l4 4-4 4M20 16H5M9 12l-4 4 4 4",
  good: `${RING}M8 12.5l2.7 2.7L16 9.5`,
  info: `${RING}M12 11v5.5M12 7.5h.01`,
  warn: "M12 3.5l9.5 16.5h-19zM12 10v4M12 17h.01",
  bad: `${RING}M12 7.5v5.5M12 16.5h.01`,
  lock: "M5 11h14v10H5zM8 11V7.5a4 4 0 0 1 8 0V11",
  empty: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  next: "M9 6l6 6-6 6",
  add: "M12 5v14M5 12h14",
  send: "M21 3L3 10.5l7.5 3 3 7.5zM21 3L10.5 13.5",
  play: "M7 5l12 7-12 7z",
  pause: "M8 5v14M16 5v14",
  moon: "M20 14.5A8.5 8.5 0 1 1 9.5 4a7 7 0 0 0 10.5 10.5",
  sun: "M12 8a4 4 0 1 0 0 8a4 4 0 0 0 0-8M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.4 1.4M17.6 17.6L19 19M5 19l1.4-1.4M17.6 6.4L19 5",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" },
    svg("path", { d: PATHS[name] }),
  );
}
