// The topic `ledger` has an open transaction, and is read by `modern`, a KIP-848 group.

export async function aGroupThatTheNodeAssigns(visitor) {
  await visitor.open("groups?q=modern");
  await visitor.column("Groups", "Kind", ["Kafka, KIP-848"]);
  await visitor.follow("modern");
  await visitor.see("uniform assignor");
  await visitor.column("Members", "Partitions", ["ledger 0"]);
}

export async function abortATransaction(visitor, { markup }) {
  await visitor.open("transactions");
  await visitor.column("Transactions", "Held back", ["2"]);
  await visitor.press(`Abort ${markup}`);
  await visitor.confirm("Abort");
  await visitor.see("No transaction is open");
}
