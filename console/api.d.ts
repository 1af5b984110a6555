// The bodies of /api/v1, as far as the console reads them. The node's openapi.json has them whole.
declare namespace Api {
  type Payload = string | { base64: string } | null;
  type Point = "start" | "end" | { offset: number } | { time: number };
  type Position = { partition: number; offset: number };
  type Found = Position & { start: number; end: number };
  type Header = { key: Payload; value: Payload };
  type Content = { timestamp: number; key: Payload; value: Payload; headers: Header[] };
  type Message = Position & Content;
  type Fetched = { records: Message[]; positions: Position[]; partitions: number };
  type Matches = { records: Message[]; truncated: boolean };
  type FoundMessage = { topic: string; held: boolean; record: Message };
  type Session = { login_required: boolean; user: string | null };

  type TopicSummary = {
    name: string;
    internal: boolean;
    partitions: number;
    messages: number;
    bytes: number;
    unavailable: number;
  };
  type Placement = { partition: number; leader: number | null; replicas: number[]; in_sync: number[] };
  type Partition = Placement & {
    start: number | null;
    end: number | null;
    bytes: number | null;
    error?: string;
  };
  type Setting = { key: string; value: string; source: string; description: string; has_effect: boolean };
  type Topic = { name: string; internal: boolean; partitions: Partition[]; settings: Setting[] };

  type GroupKind = { name: string; state: string; protocol_type: string; group_protocol: string };
  type GroupSummary = GroupKind & { members: number };
  type GroupLag = { group: string; lag: number | null; oldest: number | null; topics: string[] };
  type Assignment = Record<string, number[]>;
  type Member = {
    id: string;
    instance_id: string | null;
    client_id: string;
    host: string;
    assignment: Assignment | null;
  };
  type GroupPartition = {
    topic: string;
    partition: number;
    committed: number | null;
    end: number | null;
    lag: number | null;
    oldest: number | null;
    member: string | null;
    shared: boolean;
  };
  type Group = GroupKind & {
    protocol: string | null;
    lag: number;
    members: Member[];
    partitions: GroupPartition[];
    warnings?: string[];
  };
  type MovedOffset = Position & { topic: string; previous: number | null };

  type Delayed = Content & {
    ticket: string;
    waits_for: "time" | "decision" | "partition";
    due: number | null;
    topic: string;
    partition: number;
  };
  type DelayedList = { messages: Delayed[]; next: string | null };
  type Transaction = {
    id: string;
    state: string;
    producer_id: number;
    age_ms: number;
    timeout_ms: number;
    partitions: { topic: string; partition: number; held_back: number | null }[];
    groups: string[];
  };
  type Transactions = { transactions: Transaction[]; truncated: boolean };

  type Node = {
    id: number;
    kafka: string | null;
    http: string | null;
    rack: string | null;
    up: boolean;
    duty: string;
    replicas: number;
    leaders: number;
    voter: boolean;
  };
  type Troubled = Placement & { topic: string; trouble: string };
  type Cluster = {
    id: string;
    node: number;
    controller: number | null;
    nodes: Node[];
    partitions: number;
    leaderless: number;
    under_replicated: number;
    moving: number;
    troubled: Troubled[];
  };
  type Shard = { shard: number; core: number; disk_writes: number; disk_reads: number };

  type Quantiles = { p50: number; p99: number; p999: number } | null;
  type ShardSample = {
    cpu: number;
    messages_in: number;
    connections: number;
    replicas: number;
    leaders: number;
  };
  type Sample = {
    time: number;
    messages_in: number;
    messages_out: number;
    bytes_in: number;
    bytes_out: number;
    requests: number;
    latency: Record<"produce" | "request" | "sync" | "replication", Quantiles>;
    cpu: number;
    memory: { in_use: number; cache: number; budget: number };
    disk: { used: number; total: number };
    connections: number;
    shards: ShardSample[];
  };
  type History = { node: number; interval_ms: number; started: number; samples: Sample[] };
  type Alert = {
    name: string;
    state: "pending" | "firing";
    severity: "warning" | "critical";
    node: number;
    subject: { kind: string; name: string };
    since: number;
    summary: string;
    advice: string;
  };
  type Alerts = { alerts: Alert[]; silent: number[]; omitted: number };

  type Table = Record<string, unknown>;
  type Place = { vhost: string; name: string };
  type Declared = { changed: boolean; without_effect: string[] };
  type Depth = Record<"ready" | "unsettled" | "consumers" | "oldest", number | null>;
  type Declaration = Place & { type: string; auto_delete: boolean; policy: string | null };
  type Queue = Declaration & Depth & { exclusive: boolean; topic: string; shared: boolean };
  type QueueDetail = Queue & {
    arguments: Table;
    without_effect: string[];
    in_effect: Table;
    by_policy: Table;
    bindings: Binding[];
  };
  type Exchange = Declaration & {
    internal: boolean;
    built_in: boolean;
    arguments: Table;
    alternate: string | null;
    bindings: number;
  };
  type Binding = {
    vhost: string;
    source: string;
    destination: string;
    destination_type: "queue" | "exchange";
    routing_key: string;
    arguments: Table;
  };
  type Subscription = Depth & {
    kind: "queue" | "share_group" | "pop_group";
    vhost: string | null;
    name: string;
  };
}
