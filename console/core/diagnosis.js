// Why a group is behind, from its description and from how that has changed while the page was open.

import { brief, count, duration, percent, plural, total } from "./format.js";
import { href } from "./view.js";

/** @typedef {{ time: number, group: Api.Group }} Sighting */
/** @typedef {{ seconds: number, consumed: number, produced: number, stuck: Api.GroupPartition[] }} Trend */
/** @typedef {{ tone: "good" | "info" | "warn" | "bad", title: string, text: string, link?: [string, string] }} Finding */

/** Clients commit every five seconds by default, so a shorter watch proves nothing. */
const MIN_WATCH = 12_000;
const SETTLED_STATES = ["Stable", "Empty", "Dead"];
const SKEWED_SHARE = 0.8;
const NOTABLE_LAG = 1000;

/** @param {{ topic: string, partition: number }} partition */
export const nameOf = ({ topic, partition }) => `${topic}/${partition}`;

/** @type {(group: Pick<Api.Group, "partitions">) => boolean} */
const isShared = ({ partitions }) => partitions.some(({ shared }) => shared);

/**
 * One message that is not settled holds back the offset of a shared partition, but not its members.
 * @type {(partition: Api.GroupPartition) => number | null}
 */
const progress = ({ shared, committed, end, lag }) =>
  shared && end !== null && lag !== null ? end - lag : committed;

/** @param {Api.GroupPartition[]} partitions */
function list(partitions) {
  const rest = partitions.length - 3;
  return partitions.slice(0, 3).map(nameOf).join(", ") + (rest > 0 ? ` and ${count(rest)} more` : "");
}

/** @param {Api.GroupPartition} partition */
export function nextUnread({ topic, partition, committed }) {
  return href("topics", topic, { from: "offset", offset: committed, partition });
}

/**
 * @param {Sighting[]} sightings The oldest first.
 * @returns {Trend | undefined}
 */
export function trendOf(sightings) {
  const [first, last] = [sightings[0], sightings.at(-1)];
  if (!first || !last || last.time - first.time < MIN_WATCH) return undefined;
  const before = new Map(first.group.partitions.map((it) => [nameOf(it), it]));
  const seconds = (last.time - first.time) / 1000;
  /** @param {(partition: Api.GroupPartition) => number | null} read */
  const rate = (read) =>
    total(last.group.partitions, (now) => {
      const then = before.get(nameOf(now));
      const [from, to] = [then && read(then), read(now)];
      return from == null || to == null ? 0 : Math.max(to - from, 0) / seconds;
    });
  const stuck = last.group.partitions.filter((now) => {
    const then = before.get(nameOf(now));
    return then?.lag && now.lag && then.committed === now.committed;
  });
  return { seconds, consumed: rate(progress), produced: rate(({ end }) => end), stuck };
}

/**
 * @param {Api.Group} group
 * @param {Trend | undefined} trend
 * @param {Api.Transaction[]} transactions
 * @returns {Finding[]}
 */
export function diagnose(group, trend, transactions) {
  const held = heldBack(group, transactions);
  const faults = [
    leaderless(group),
    ...(group.warnings ?? []).map(misconfigured),
    held,
    absent(group, trend) ?? rebalancing(group) ?? unassigned(group),
    // Its readers would look stuck too.
    held ? undefined : stuck(group, trend),
  ].filter((finding) => finding !== undefined);
  const hints = isShared(group) ? [] : [skewed(group), idle(group)].filter((it) => it !== undefined);
  return [...(faults.length ? faults : [pace(group, trend)]), ...hints];
}

/** @type {(group: Api.Group) => Finding | undefined} */
function leaderless({ partitions }) {
  const lost = partitions.filter(({ end }) => end === null);
  if (lost.length === 0) return undefined;
  const text = `Nobody can read ${list(lost)} until a replica is back, and the lag there is unknown.`;
  return { tone: "bad", title: "Partitions have no leader", text, link: ["See the nodes", href("nodes")] };
}

/** @type {(warning: string) => Finding} */
function misconfigured(warning) {
  return { tone: "warn", title: "Its members are set up wrongly", text: warning };
}

/** @type {(group: Api.Group, transactions: Api.Transaction[]) => Finding | undefined} */
function heldBack({ partitions }, transactions) {
  const behind = new Set(partitions.filter(({ lag }) => lag).map(nameOf));
  const holding = transactions.find(
    ({ age_ms, partitions }) =>
      age_ms > MIN_WATCH && partitions.some((it) => it.held_back && behind.has(nameOf(it))),
  );
  if (!holding) return undefined;
  const text = `${holding.id} has been open for ${duration(holding.age_ms)}. Consumers with read_committed cannot read past it.`;
  return {
    tone: "warn",
    title: "A transaction holds readers back",
    text,
    link: ["See the transactions", href("transactions")],
  };
}

/** @type {(group: Api.Group, trend?: Trend) => Finding | undefined} */
function absent({ members, lag }, trend) {
  // Consumers that assign partitions to themselves commit without being members.
  if (members.length > 0 || lag === 0 || trend?.consumed) return undefined;
  const text = `The group has no members, and is ${plural(lag, "message")} behind. Start its consumers, or move its offsets past what it need not read.`;
  return { tone: "bad", title: "No consumer is running", text };
}

/** @type {(group: Api.Group) => Finding | undefined} */
function rebalancing({ state }) {
  if (SETTLED_STATES.includes(state)) return undefined;
  const text =
    "Partitions that change hands are not read meanwhile. If this lasts or keeps coming back, a member is restarting, or takes longer than max.poll.interval.ms between polls.";
  return { tone: "warn", title: "The group is rebalancing", text };
}

/** @type {(group: Api.Group) => Finding | undefined} */
function unassigned({ members, partitions }) {
  const orphans = partitions.filter(({ lag, member, shared }) => lag && member === null && !shared);
  if (orphans.length === 0 || !members.some(({ assignment }) => assignment)) return undefined;
  const text = `No member reads ${list(orphans)}. The group has offsets there, but may no longer subscribe to the topic.`;
  return { tone: "warn", title: "Partitions are not assigned", text };
}

/** @type {(group: Api.Group, trend?: Trend) => Finding | undefined} */
function stuck({ members }, trend) {
  const owned = trend?.stuck.filter(({ member }) => member !== null) ?? [];
  const [worst] = owned.toSorted((a, b) => (b.lag ?? 0) - (a.lag ?? 0));
  if (!trend || !worst) return undefined;
  const owner = members.find(({ id }) => id === worst.member);
  const text = `Nothing has been committed in ${list(owned)} for ${duration(trend.seconds * 1000)} or more. ${nameOf(worst)} is read by ${owner?.client_id} on ${owner?.host}, which may be blocked, or failing on the message at offset ${count(worst.committed)}.`;
  return { tone: "bad", title: "A consumer is stuck", text, link: ["See that message", nextUnread(worst)] };
}

/** @type {(group: Api.Group, trend?: Trend) => Finding} */
function pace({ lag, members, partitions }, trend) {
  if (!partitions.some(({ committed }) => committed !== null)) {
    return {
      tone: "info",
      title: "Nothing is committed",
      text: "Lag is counted from a group's commits, and this one has made none.",
    };
  }
  if (lag === 0) return { tone: "good", title: "Up to date", text: "The group has committed every message." };
  if (!trend) {
    return {
      tone: "info",
      title: "Measuring its pace",
      text: `It takes ${duration(MIN_WATCH)} to see whether the group is catching up.`,
    };
  }
  const { consumed, produced } = trend;
  const rates = `It commits ${brief(consumed)} messages a second, and ${brief(produced)} arrive.`;
  if (lag <= (consumed * MIN_WATCH) / 2000) {
    return {
      tone: "good",
      title: "Keeping up",
      text: `${rates} The lag is no more than it reads between two commits.`,
    };
  }
  if (consumed > produced) {
    const left = duration((1000 * lag) / (consumed - produced));
    return { tone: "info", title: "Catching up", text: `${rates} At this pace it needs about ${left}.` };
  }
  if (isShared({ partitions })) {
    return { tone: "warn", title: "Slower than its producers", text: `${rates} Add consumers.` };
  }
  const advice =
    members.length < partitions.length
      ? `Add consumers, up to one for each of the ${count(partitions.length)} partitions, or make them faster.`
      : "Every partition has its own consumer, so make them faster, or add partitions and consumers.";
  return { tone: "warn", title: "Slower than its producers", text: `${rates} ${advice}` };
}

/** @type {(group: Api.Group) => Finding | undefined} */
function skewed({ lag, partitions }) {
  const worst = partitions.find((it) => (it.lag ?? 0) > SKEWED_SHARE * lag);
  if (!worst || lag < NOTABLE_LAG || partitions.length < 3) return undefined;
  const text = `${nameOf(worst)} has ${percent((worst.lag ?? 0) / lag)} of it. One key may carry most messages, and more consumers would not help with that.`;
  return {
    tone: "info",
    title: "The lag is in one partition",
    text,
    link: ["See its messages", nextUnread(worst)],
  };
}

/** @type {(group: Api.Group) => Finding | undefined} */
function idle({ state, members, partitions }) {
  const spare = members.length - partitions.length;
  if (state !== "Stable" || spare <= 0 || partitions.length === 0) return undefined;
  const text = `There are ${plural(members.length, "member")} for ${plural(partitions.length, "partition")}, and a partition has only one reader.`;
  return { tone: "info", title: "Some members have nothing to read", text };
}
