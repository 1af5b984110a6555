// Queues, exchanges and bindings, under names that are markup.

export async function createBindAndPurgeAQueue(visitor, { markup }) {
  await visitor.api("POST", "vhosts", { name: markup });
  await visitor.open("exchanges");
  await visitor.press("Create exchange");
  await visitor.confirm("Create", { Name: "events", Vhost: markup, Type: "topic" });
  await visitor.see("It routes to no queue yet");

  await visitor.follow("Queues");
  await visitor.press("Create queue");
  const Arguments = "x-max-length=100\nx-colour=blue";
  await visitor.confirm("Create", { Name: markup, Vhost: markup, Type: "Quorum", Arguments });
  await visitor.column("Settings", "Setting", ["delivery-limit", "max-length", "x-colour"]);
  await visitor.column("Settings", "From", ["Default", "Argument", "No effect"]);
  await visitor.press("Add binding");
  await visitor.confirm("Bind", { "From exchange": "events", Key: "order.#" });
  await visitor.column("Bindings", "Key", ["order.#"]);

  const { topic } = await visitor.api("POST", "queues/describe", { vhost: markup, name: markup });
  await visitor.api("POST", `topics/${topic}/records`, { records: [{ value: "a" }, { value: "b" }] });
  await visitor.follow("Queues");
  await visitor.column("Queues", "Ready", ["2"]);
  await visitor.follow(markup);
  await visitor.press("Purge");
  await visitor.confirm("Purge");
  await visitor.see("Purged 2 messages");

  await visitor.follow("events");
  await visitor.column("Bindings", "To", [markup]);
  await visitor.press(`Unbind ${markup} from events`);
  await visitor.confirm("Remove");
  await visitor.see("It routes to no queue yet");
}

export async function aTopicShowsWhatWorksThroughIt(visitor) {
  await visitor.api("POST", "topics/invoices/records", { records: [{ value: "a" }] });
  await visitor.api("POST", "queues", { name: "billing", arguments: { "x-topic": "invoices" } });
  await visitor.open("topics/invoices");
  await visitor.follow("Subscriptions");
  await visitor.column("Subscriptions", "Ready", ["1"]);
  await visitor.follow("billing");
  await visitor.press("Delete queue");
  await visitor.confirm("Delete", { "Type its name to confirm": "billing" });
  await visitor.open("topics/invoices?tab=subscriptions");
  await visitor.see("Nothing works through this topic");
}
