// The columns that say where a partition is.

import { h } from "../core/dom.js";
import { badge } from "./blocks.js";

/** @type {import("./table.js").Column<Api.Placement>[]} */
export const PLACEMENT_COLUMNS = [
  {
    title: "Leader",
    by: ({ leader }) => leader,
    cell: ({ leader }) => (leader === null ? badge("None", "bad") : `Node ${leader}`),
  },
  {
    title: "Replicas",
    cell: ({ replicas, in_sync }) =>
      h(
        "span",
        { class: "row tight" },
        replicas.map((node) =>
          in_sync.includes(node) ? badge(String(node)) : badge(`${node} out of sync`, "warn"),
        ),
      ),
  },
];
