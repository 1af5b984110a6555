// Drives the console in Chromium: `main.js SUITE,... FACTS`. FACTS is JSON from tests/node/console.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import * as access from "./access.js";
import * as diagnosis from "./diagnosis.js";
import * as journeys from "./journeys.js";
import * as kafka from "./kafka.js";
import * as queues from "./queues.js";
import * as scale from "./scale.js";
import * as text from "./text.js";
import { Visitor } from "./visitor.js";

// Unlike `import`, this looks in NODE_PATH.
const { chromium } = createRequire(import.meta.url)("playwright-core");

const SUITES = { journeys, text, kafka, queues, diagnosis, scale, access };
const FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

const [suites, json] = process.argv.slice(2);
const facts = JSON.parse(json);
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: FLAGS });
try {
  const visitor = await Visitor.arrive(browser, facts.origin);
  for (const [name, journey] of suites.split(",").flatMap((suite) => Object.entries(SUITES[suite]))) {
    const began = performance.now();
    try {
      await journey(visitor, facts);
      assert.deepEqual(visitor.complaints, []);
    } catch (error) {
      console.error(name, "failed at", visitor.page.url(), visitor.complaints);
      console.error(await visitor.page.locator("body").innerText());
      throw error;
    }
    console.log(`${name}: ${Math.round(performance.now() - began)} ms`);
  }
} finally {
  await browser.close();
}
