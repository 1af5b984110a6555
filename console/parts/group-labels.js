// A group's state, kind and lag in time, in words.

import { now } from "../core/api.js";
import { duration, UNKNOWN } from "../core/format.js";
import { badge } from "./blocks.js";
import { numbers } from "./table.js";

/** @param {{ state: string }} group */
export function stateBadge({ state }) {
  if (state === "Empty" || state === "Dead") return badge(state);
  return state === "Stable"
    ? badge(state, "good")
    : badge(
        state.replace(/\B[A-Z]/g, (it) => ` ${it.toLowerCase()}`),
        "warn",
      );
}

/** @param {Api.GroupKind} group */
export function kindOf({ protocol_type, group_protocol }) {
  if (group_protocol === "consumer") return "Kafka, KIP-848";
  if (group_protocol === "share") return "Kafka, share group";
  if (protocol_type === "rocketmq") return "RocketMQ";
  if (protocol_type === "") return "Offsets only";
  return `Kafka, ${protocol_type === "consumer" ? "classic" : protocol_type}`;
}

/**
 * The age of the oldest message that is not committed.
 * @param {{ oldest?: number | null }} row
 */
export const timeBehind = ({ oldest }) => (oldest == null || oldest < 0 ? null : Math.max(now() - oldest, 0));

/** @type {import("./table.js").Column<{ oldest?: number | null }>} */
export const TIME_BEHIND = numbers("Behind by", timeBehind, (age) => (age == null ? UNKNOWN : duration(age)));
