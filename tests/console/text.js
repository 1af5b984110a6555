// Whatever clients have written stays text, and every page works without a mouse or a wide window.

import assert from "node:assert/strict";

/** Had it become markup, it would have made elements, and asked for a path that does not exist. */
async function assertInert(visitor, text) {
  await visitor.see(text);
  assert.equal(await visitor.page.locator("main :is(img, script, marquee), dialog img").count(), 0);
}

export async function markupStaysText(visitor, { markup }) {
  const record = {
    key: markup,
    value: JSON.stringify({ [markup]: markup }),
    headers: [{ key: markup, value: markup }],
  };
  await visitor.api("POST", "topics/marked/records", {
    records: [record, { key: markup, value: "a\u202eb" }],
  });
  await visitor.open("topics/marked");
  await visitor.column("Messages", "Value", ["a\\u202eb", record.value]);
  await visitor.press("Message 0/0");
  assert.equal(await visitor.page.locator(".message dl").textContent(), markup + markup);
  await assertInert(visitor, markup);

  await visitor.open("groups");
  await visitor.follow(markup);
  await visitor.role("heading", markup).waitFor();
  await visitor.see(`instance ${markup}`);
  assert.equal(await visitor.page.title(), `${markup} · RingMQ`);
  await visitor.press("Delete group");
  await assertInert(visitor, markup);

  const encoded = encodeURIComponent(markup);
  await visitor.open(`topics/${encoded}`);
  await visitor.see("That did not work");
  await assertInert(visitor, markup);
  await visitor.open(`search?topic=marked&text=${encoded}`);
  await visitor.column("Messages", "Key", [markup, markup]);
  await visitor.open("%E0%A4%A/%E0%A4%A?%=%");
  await visitor.see("No such page");
}

export async function keyboardAlone(visitor) {
  const { keyboard } = visitor.page;
  const use = async (name) => {
    await visitor.tabTo(name);
    await keyboard.press("Enter");
  };
  const isFocused = (name) => visitor.until(() => visitor.focused(), name);
  await visitor.open("");
  await visitor.page.reload();
  await use("Topics");
  await visitor.role("heading", "Topics").waitFor();
  await use("Create topic");
  await isFocused("Name");
  await keyboard.press("Escape");
  await isFocused("Create topic");
  await keyboard.press("Enter");
  await keyboard.type("typed\n");
  await isFocused("typed");

  await use("Send message");
  await visitor.tabTo("Value");
  await keyboard.type("by hand");
  await use("Send");
  await visitor.see("by hand");
  await use("Message 0/0");
  await visitor.page.locator("pre").getByText("by hand").waitFor();
  // The page is drawn again with every refresh.
  await visitor.api("POST", "topics/typed/records", { records: [{ value: "more" }] });
  await visitor.see("2 messages ·");
  await isFocused("Message 0/0");
}

export async function narrowAndDark(visitor) {
  const { page } = visitor;
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await page.reload();
  await visitor.press("Light theme");
  await page.reload();
  await visitor.role("button", "Dark theme").waitFor();
  assert.equal(await background(), light);

  await page.setViewportSize({ width: 360, height: 740 });
  const pages = [
    "",
    "nodes",
    "topics",
    "topics/payments",
    "topics/payments?tab=settings",
    "groups",
    "groups/stalled",
    "search",
    "delayed",
    "dead-letters",
    "transactions",
  ];
  for (const address of pages) {
    await visitor.open(address);
    await page.locator("main .card").first().waitFor();
    await visitor.until(() => page.locator(".loading").count(), 0);
    const faults = await page.evaluate(() => ({
      width: document.documentElement.scrollWidth,
      unnamed: [...document.querySelectorAll("input, select, button, a")].filter(
        (it) => !(it.ariaLabel || it.labels?.length || it.textContent),
      ).length,
      failures: document.querySelectorAll("[role=alert]").length,
    }));
    assert.deepEqual(faults, { width: 360, unnamed: 0, failures: 0 }, address);
  }
  await page.setViewportSize({ width: 1280, height: 800 });
}

export async function nodeOutOfReach(visitor) {
  await visitor.open("nodes");
  await visitor.see("Shard 0");
  await visitor.page.route("**/api/v1/**", (route) => route.abort());
  await visitor.see("This is out of date");
  await visitor.see("Shard 0");
  await visitor.follow("Topics");
  await visitor.role("button", "Try again").waitFor();
  await visitor.page.unrouteAll();
  await visitor.press("Try again");
  await visitor.role("link", "payments").waitFor();
}

export async function stuckConsumerIsNamed(visitor, { markup }) {
  await visitor.page.clock.install();
  await visitor.open(`groups/${encodeURIComponent(markup)}`);
  await visitor.page.reload();
  await visitor.see("Measuring its pace");
  await visitor.page.clock.fastForward(15_000);
  await visitor.see("A consumer is stuck");
  await assertInert(visitor, "payments/0 is read by tests");
  await visitor.follow("See that message");
  await visitor.column("Messages", "Value", ["poison"]);
}

/** It also shows that a violation would fail any other journey. */
export async function thePolicyIsInForce(visitor) {
  await visitor.open("");
  const write = visitor.page.evaluate(() => {
    document.body.innerHTML = "<p>";
  });
  await assert.rejects(write, /TrustedHTML/);
  await visitor.until(() => visitor.complaints.includes("violated require-trusted-types-for"), true);
  await visitor.page.reload();
  visitor.complaints.length = 0;
}
