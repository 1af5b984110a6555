// The findings that would take real consumers minutes to cause, from the module that the node serves.

import assert from "node:assert/strict";

/** Each partition is `[committed, end]`, and is read by the member `m`. */
function group(offsets, changes = {}) {
  const partitions = offsets.map(([committed, end], partition) => {
    return { topic: "t", partition, committed, end, lag: end === null ? null : end - committed, member: "m" };
  });
  const members = [{ id: "m", client_id: "c", host: "h", assignment: { t: [] } }];
  const lag = partitions.reduce((sum, it) => sum + it.lag, 0);
  return { state: "Stable", members, partitions, lag, ...changes };
}

const unowned = { partitions: [{ topic: "t", partition: 0, committed: 0, end: 9, lag: 9, member: null }] };
/** A share group of three, with one message at offset 0 that is not settled. */
const shared = (lag) => ({
  lag,
  members: ["a", "b", "c"].map((id) => ({ id, assignment: { t: [0] } })),
  partitions: [{ topic: "t", partition: 0, committed: 0, end: 9000, lag, member: null, shared: true }],
});
const holding = [{ id: "x", age_ms: 60_000, partitions: [{ topic: "t", partition: 0, held_back: 9 }] }];

/** The titles, the group before and 20 s later, and the open transactions. */
const CASES = [
  [["Keeping up"], group([[0, 100]]), group([[2000, 2100]])],
  [["Catching up"], group([[0, 9000]]), group([[2000, 9100]])],
  [["Slower than its producers"], group([[0, 9000]]), group([[100, 12_000]])],
  [["Catching up"], group([[0, 9000]], { members: [] }), group([[2000, 9000]], { members: [] })],
  [["The group is rebalancing"], group([[0, 0]]), group([[0, 9]], { state: "Reconciling" })],
  [["Partitions have no leader"], group([[0, 0]]), group([[0, null]])],
  [["Partitions are not assigned"], group([[0, 9]], unowned), group([[0, 9]], unowned)],
  [["Catching up"], group([], shared(9000)), group([], shared(7000))],
  [["A transaction holds readers back"], group([[0, 9]]), group([[0, 9]]), holding],
  [
    ["A consumer is stuck", "The lag is in one partition"],
    group([
      [0, 5000],
      [0, 0],
      [0, 0],
    ]),
    group([
      [0, 6000],
      [5, 5],
      [5, 5],
    ]),
  ],
];

export async function eachCauseIsNamed({ page }) {
  for (const [titles, before, after, transactions = []] of CASES) {
    const found = await page.evaluate(
      async ([before, after, transactions]) => {
        const { diagnose, trendOf } = await import("/console/core/diagnosis.js");
        const trend = trendOf([
          { time: 0, group: before },
          { time: 20_000, group: after },
        ]);
        return diagnose(after, trend, transactions).map(({ title }) => title);
      },
      [before, after, transactions],
    );
    assert.deepEqual(found, titles);
  }
}
