// A node that requires logins. `reader` may read the topic `open`, and do nothing else.

import assert from "node:assert/strict";

async function logIn(visitor, User, Password) {
  await visitor.fill({ User, Password });
  await visitor.page.keyboard.press("Enter");
}

export async function loginsAndPermissions(visitor, { password }) {
  const asAdmin = (method, route, body) => visitor.api(method, route, body, `admin:${password}`);
  for (const name of ["open", "secret"]) {
    const headers = [{ key: "ringmq.delay.ms", value: "3600000" }];
    const records = [{ value: `now in ${name}` }, { value: `later in ${name}`, headers }];
    await asAdmin("POST", `topics/${name}/records`, { records });
    await asAdmin("POST", `groups/${name}/commit`, { topic: name, positions: [{ partition: 0, offset: 0 }] });
  }
  await asAdmin("POST", "users", { name: "reader", password });
  const acl = {
    user: "reader",
    permission: "allow",
    operation: "read",
    resource: "topic",
    name: "open",
    pattern: "literal",
  };
  await asAdmin("POST", "acls", { acls: [acl] });

  await visitor.open("topics/secret");
  await logIn(visitor, "admin", "a wrong guess");
  await visitor.page.getByRole("alert").waitFor();
  await logIn(visitor, "admin", password);
  await visitor.see("now in secret");
  await visitor.page.reload();
  await visitor.see("now in secret");
  assert.equal(await visitor.page.evaluate(() => document.cookie), "");
  await visitor.press("Log out");
  await visitor.role("heading", "Log in").waitFor();

  await logIn(visitor, "reader", password);
  await visitor.see("Not permitted");
  await visitor.follow("Topics");
  await visitor.column("Topics", "Name", ["open"]);
  await visitor.follow("open");
  await visitor.see("now in open");
  await visitor.press("Send message");
  await visitor.press("Send");
  await visitor.page.locator("dialog").getByRole("alert").getByText(/write/i).waitFor();
  await visitor.open("topics/open?tab=groups");
  await visitor.see("No group reads this topic");
  await visitor.follow("Overview");
  await visitor.see("Not permitted");
  await visitor.follow("Delayed");
  await visitor.column("Messages", "Value", ["later in open"]);

  await asAdmin("DELETE", "users/reader", {});
  await visitor.role("heading", "Log in").waitFor();
}
