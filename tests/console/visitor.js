// Uses the console by its labels and roles, and notes whatever a page should never do.

import assert from "node:assert/strict";

const PATIENCE = 30_000;

export class Visitor {
  /** Errors in the browser's console, violations of the policy, pop-ups, and requests to other origins. */
  complaints = [];

  static async arrive(browser, origin) {
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, timezoneId: "UTC" });
    const visitor = new Visitor(await context.newPage(), origin);
    await context.exposeFunction("complain", (text) => visitor.complaints.push(text));
    await context.addInitScript(() => {
      addEventListener("securitypolicyviolation", (event) =>
        window.complain(`violated ${event.violatedDirective}`),
      );
    });
    return visitor;
  }

  constructor(page, origin) {
    this.page = page;
    this.origin = origin;
    page.setDefaultTimeout(PATIENCE);
    page.on("pageerror", (error) => this.complaints.push(error.stack));
    page.on("dialog", (dialog) => this.complaints.push(`a pop-up says ${dialog.message()}`));
    page.on("request", (request) => {
      const url = new URL(request.url());
      if (url.protocol !== "data:" && url.origin !== origin) this.complaints.push(`asked for ${url}`);
    });
    page.on("console", (message) => {
      // The browser logs each refusal by the API, and the journeys cause some.
      const isRefusal =
        message.text().startsWith("Failed to load resource") && message.location().url.includes("/api/v1/");
      if (["error", "warning"].includes(message.type()) && !isRefusal) this.complaints.push(message.text());
    });
  }

  async open(address) {
    await this.page.goto(`${this.origin}/#/${address}`);
  }

  /** Calls the API behind the console's back. */
  async api(method, route, body, login) {
    const headers = {
      "Content-Type": "application/json",
      ...(login && { Authorization: `Basic ${Buffer.from(login).toString("base64")}` }),
    };
    const response = await fetch(`${this.origin}/api/v1/${route}`, {
      method,
      headers,
      body: JSON.stringify(body),
    });
    const answer = await response.json();
    assert.ok(response.ok, `${method} ${route}: ${JSON.stringify(answer)}`);
    return answer;
  }

  /** A modal dialog makes the rest of the page inert, which locators do not know. */
  get scope() {
    return this.page.locator("dialog, body:not(:has(dialog))");
  }

  role(role, name) {
    return this.scope.getByRole(role, { name, exact: true });
  }

  press(name) {
    return this.role("button", name).click();
  }

  follow(name) {
    return this.role("link", name).first().click();
  }

  async fill(values) {
    for (const [label, value] of Object.entries(values)) {
      const control = this.scope.getByLabel(label, { exact: true });
      if (await control.evaluate(({ tagName }) => tagName === "SELECT"))
        await control.selectOption({ label: value });
      else await control.fill(String(value));
    }
  }

  /** Fills in a dialog, confirms it, and waits until it has closed. */
  async confirm(action, values = {}) {
    await this.fill(values);
    await this.page.locator("dialog").getByRole("button", { name: action, exact: true }).click();
    await this.page.locator("dialog").waitFor({ state: "detached" });
  }

  see(text) {
    return this.page.getByText(text).first().waitFor();
  }

  /** Waits until the cells under a table's heading are as expected. */
  column(table, title, expected) {
    const read = () =>
      this.page.evaluate(
        ([label, title]) => {
          const table = [...document.querySelectorAll("table")].find((it) => it.ariaLabel === label);
          const at = [...(table?.rows[0].cells ?? [])].findIndex((cell) => cell.textContent === title);
          const rows = [...(table?.tBodies[0].rows ?? [])].filter(({ cells }) => cells.length > 1);
          return rows.map(({ cells }) => cells[at].textContent.trim());
        },
        [table, title],
      );
    return this.until(read, expected);
  }

  async until(read, expected) {
    const deadline = performance.now() + PATIENCE;
    for (;;) {
      const actual = await read();
      try {
        return assert.deepEqual(actual, expected);
      } catch (error) {
        if (performance.now() > deadline) throw error;
      }
      await this.page.evaluate(() => new Promise(requestAnimationFrame));
    }
  }

  /** The name of what has the focus. */
  focused() {
    return this.page.evaluate(() => {
      const { ariaLabel, labels, textContent } = document.activeElement;
      return ariaLabel ?? labels?.[0]?.textContent ?? textContent;
    });
  }

  async tabTo(name) {
    for (let presses = 0; presses < 100; presses += 1) {
      if ((await this.focused()) === name) return;
      await this.page.keyboard.press("Tab");
    }
    assert.fail(`Tab does not reach ${name}`);
  }
}

/** The numbers from `first` to `last`, in either direction. */
export function span(first, last) {
  return Array.from({ length: Math.abs(last - first) + 1 }, (_, at) => first + at * Math.sign(last - first));
}
