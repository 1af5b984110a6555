// What operators do, on one node or through one of several. Each journey has topics of its own.

import assert from "node:assert/strict";
import { span } from "./visitor.js";

const NOON = Date.UTC(2024, 0, 1, 12);

/** Message `n` is in partition `n % 3`, and `n` seconds after noon. */
async function numbered(visitor, name, count) {
  await visitor.api("POST", "topics", { name, partitions: 3, settings: { "retention.ms": "-1" } });
  const record = (n) => ({
    partition: n % 3,
    timestamp: NOON + 1000 * n,
    key: `k${n % 50}`,
    value: `m${n}`,
    headers: [{ key: "n", value: String(n) }],
  });
  await visitor.api("POST", `topics/${name}/records`, { records: span(0, count - 1).map(record) });
}

const values = (visitor, numbers) =>
  visitor.column(
    "Messages",
    "Value",
    numbers.map((n) => `m${n}`),
  );

export async function watchTheCluster(visitor, { nodes }) {
  await visitor.open("");
  await visitor.see(`${nodes} of ${nodes}`);
  await visitor.page.getByRole("img", { name: /^Memory: at most [1-9]/ }).waitFor();
  assert.equal(await visitor.page.locator("figure").count(), 6);
  await visitor.see(/Group "stalled" is .* behind/);
  await visitor.page.locator('[aria-label="Alerts"] a[href$="/stalled"]').first().click();
  await visitor.see("No consumer is running");
  await visitor.follow("Nodes");
  await visitor.column("Nodes", "State", Array(nodes).fill("Serving"));
  await visitor.see("Shard 1");
}

export async function manageATopic(visitor, { nodes }) {
  await visitor.open("topics");
  await visitor.press("Create topic");
  await visitor.fill({ Name: "managed", Partitions: 2, Retention: "soon" });
  await visitor.press("Create");
  await visitor.page.locator("dialog").getByRole("alert").getByText("soon").waitFor();
  await visitor.confirm("Create", { Retention: "3d" });
  await visitor.see(`2 partitions · ${nodes} replica`);

  await visitor.follow("Partitions");
  await visitor.press("Add partitions");
  await visitor.confirm("Add", { "New total": 3 });
  await visitor.column("Partitions", "Messages", ["0", "0", "0"]);

  await visitor.follow("Settings");
  await visitor.see("3 days");
  await visitor.press("Edit key.index");
  await visitor.confirm("Save", { Value: "true" });
  await visitor.press("Edit retention.ms");
  await visitor.confirm("Save", { Value: "" });
  const { settings } = await visitor.api("GET", "topics/managed");
  assert.deepEqual(
    settings.filter(({ source }) => source === "topic").map(({ key }) => key),
    ["key.index"],
  );

  await visitor.press("Delete topic");
  await visitor.fill({ "Type its name to confirm": "another" });
  await visitor.press("Delete");
  await visitor.see("That is not the topic's name");
  await visitor.confirm("Delete", { "Type its name to confirm": "managed" });
  await visitor.role("heading", "Topics").waitFor();
  await visitor.page.goBack();
  await visitor.see('Topic "managed" does not exist');
}

export async function sendAndRead(visitor) {
  await visitor.api("POST", "topics", { name: "sent", partitions: 1 });
  await visitor.open("topics/sent");
  await visitor.see("No messages");
  await visitor.press("Send message");
  await visitor.confirm("Send", {
    Key: "k",
    Value: '{"id":12345678901234567890,"of":[1,{}]}',
    Headers: "trace=a=b",
  });
  await visitor.press("Message 0/0");
  const pretty = '{\n  "id": 12345678901234567890,\n  "of": [\n    1,\n    {}\n  ]\n}';
  assert.equal(await visitor.page.locator("pre").textContent(), pretty);
  assert.equal(await visitor.page.locator(".message dl").textContent(), "tracea=b");

  await visitor.press("Follow");
  await visitor.see("Following new messages");
  await visitor.press("Send message");
  await visitor.confirm("Send", { "The value is": "Hexadecimal", Value: "ff00 41" });
  await visitor.api("POST", "topics/sent/records", { records: [{ value: null }] });
  await visitor.column("Messages", "Offset", ["2", "1", "0"]);
  await visitor.press("Pause");
  await visitor.press("Message 0/1");
  assert.match(await visitor.page.locator("pre").textContent(), /^000000 {2}ff 00 41 +··A$/);
  await visitor.follow("Link");
  await visitor.page.reload();
  await visitor.column("Messages", "Value", ["hex ff 00 41", "null"]);
  await visitor.see("··A");
}

export async function browseAndSearch(visitor, { messageId, uniqueKey }) {
  await numbered(visitor, "browsed", 400);
  await visitor.open("topics/browsed");
  await values(visitor, span(399, 350));
  for (const last of [300, 250, 200]) {
    await visitor.press("Show older");
    await values(visitor, span(399, last));
  }
  await visitor.fill({ "Start at": "An offset", Offset: 131, Partition: 1 });
  await visitor.press("Show");
  await values(visitor, [394, 397]);

  await visitor.open("search");
  await visitor.fill({ Topic: "browsed", Key: "k7" });
  await visitor.press("Search");
  await values(
    visitor,
    span(7, 0).map((round) => 50 * round + 7),
  );
  await visitor.follow("By time");
  await visitor.see("a stretch of time");
  await visitor.fill({ From: "2024-01-01T12:00:10", Until: "2024-01-01T12:00:14" });
  await visitor.press("Search");
  await values(visitor, span(10, 14));
  await visitor.follow("With SQL92");
  await visitor.fill({ Filter: "n < 3 OR n = 398" });
  await visitor.press("Search");
  await values(visitor, [398, 2, 1, 0]);
  await visitor.fill({ Filter: "n <" });
  await visitor.press("Search");
  await visitor.see("That did not work");

  await visitor.open(`search?by=id&text=${messageId}`);
  await visitor.column("Messages", "Value", ["poison"]);
  await visitor.open(`search?by=id&text=${"0".repeat(31)}F`);
  await visitor.see("No message has the id");
  await visitor.open(`search?by=id&topic=payments&text=${uniqueKey}`);
  await visitor.column("Messages", "Value", ["poison"]);
}

export async function findAndResetAGroup(visitor) {
  await numbered(visitor, "billed", 30);
  const positions = [10, 4, 9].map((offset, partition) => ({ partition, offset }));
  await visitor.api("POST", "groups/billing/commit", { topic: "billed", positions });
  await visitor.open("groups?q=billing");
  await visitor.column("Groups", "Lag", ["7"]);
  await visitor.open("topics/billed?tab=groups");
  await visitor.follow("billing");
  await visitor.column("Partitions", "Lag", ["6", "1", "0"]);
  await visitor.follow("Next message of billed/1");
  await values(visitor, [13, 16, 19, 22, 25, 28]);
  await visitor.page.goBack();

  await visitor.press("Reset offsets");
  await visitor.press("Preview");
  await visitor.see("The group will read 23 messages again");
  await visitor.fill({ "Move to": "The end" });
  await visitor.press("Preview");
  await visitor.column("Preview", "Change", ["0", "+6", "+1"]);
  assert.equal((await visitor.api("GET", "groups/billing")).lag, 7);
  await visitor.confirm("Reset");
  await visitor.see("Up to date");
}

export async function withdrawADelayedMessage(visitor) {
  await visitor.api("POST", "topics", { name: "reminders" });
  await visitor.open("topics/reminders");
  for (const [Value, delay] of [
    ["later", 7200],
    ["sooner", 3600],
  ]) {
    await visitor.press("Send message");
    await visitor.confirm("Send", { Value, "Delay in seconds": delay });
  }
  await visitor.follow("Delayed");
  await visitor.column("Messages", "Value", ["sooner", "later"]);
  await visitor.page.getByRole("button", { name: "Withdraw message" }).first().click();
  await visitor.confirm("Withdraw");
  await visitor.column("Messages", "Value", ["later"]);
}

export async function resendADeadLetter(visitor) {
  await visitor.open("dead-letters");
  await visitor.follow("%DLQ%refunds");
  await visitor.column("Messages", "First sent to", ["payments"]);
  await visitor.role("checkbox", "Select 0/0").check();
  await visitor.press("Resend 1");
  await visitor.confirm("Resend");
  await visitor.column("Messages", "First sent to", ["payments Resent"]);
  await visitor.press("Discard all");
  await visitor.confirm("Discard");
  await visitor.see("No dead letters");
}
