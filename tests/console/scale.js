// A node with `topic-0` to `topic-99`, the last of which has 9,901 partitions.

import assert from "node:assert/strict";
import { span } from "./visitor.js";

const MAX_ELEMENTS = 1500;

async function assertLight({ page }) {
  assert.ok((await page.locator("*").count()) < MAX_ELEMENTS);
}

export async function tenThousandTopics(visitor) {
  await visitor.api("POST", "topics/topic-43/records", {
    records: Array(5).fill({ value: "in the fullest" }),
  });
  const real = await visitor.api("GET", "topics");
  const json = span(0, 9999).map(
    (n) => real.find(({ name }) => name === `topic-${n}`) ?? { ...real[0], name: `topic-${n}` },
  );
  await visitor.page.route("**/api/v1/topics", (route) => route.fulfill({ json }));

  const names = (numbers) =>
    visitor.column(
      "Topics",
      "Name",
      numbers.map((n) => `topic-${n}`),
    );
  await visitor.open("topics");
  await visitor.see("1–50 of 10,000");
  await names(span(0, 49));
  await assertLight(visitor);
  await visitor.press("Last");
  await visitor.page.reload();
  await names(span(9950, 9999));
  const filter = visitor.role("searchbox", "Filter topics");
  await filter.pressSequentially("c-432");
  await names([432, ...span(4320, 4329)]);
  await filter.clear();
  await visitor.press("Messages");
  await visitor.page.locator("tbody a").first().click();
  await visitor.see("in the fullest");

  await visitor.open("search");
  await visitor.fill({ Topic: "999" });
  await visitor.until(() => visitor.page.locator("datalist option").count(), 19);
}

export async function tenThousandPartitions(visitor) {
  const records = [9900, 5000, 0].map((partition, at) => ({
    partition,
    value: `in ${partition}`,
    timestamp: Date.now() - 1000 * at,
  }));
  await visitor.api("POST", "topics/topic-99/records", { records });
  await visitor.open("topics/topic-99");
  await visitor.column("Messages", "Value", ["in 9900", "in 5000", "in 0"]);
  await visitor.follow("Partitions");
  await visitor.see("1–50 of 9,901");
  await assertLight(visitor);
}
