//! The declaration of every node setting.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ringmq_record::NodeId;
use ringmq_replica::Acks;
use tracing::Level;

use super::access::{Auth, Password, Secret, UserList};
use super::address::{
    Endpoint, HostAndPort, PeerList, RackName, Reachable, VersionRange, Versions,
};
use super::cleanup::{CleanupPolicy, Fraction, Policies, Ratio, SizeLimit, TimeLimit};
use super::declaration::{Declaration, node_settings};
use super::directories::DirectoryList;
use super::format::{
    Address, BOOLEAN, Choice, Cores, Count, Directory, Flush, Format, HostName, KAFKA_MAX,
    LogFormat, NodeNumber, Or, PORT, Size, Time, TimestampType, UNLIMITED, ZeroCopy,
};
use super::hosts::HostNames;
use super::levels::Levels;
use super::memory;
use super::minutes::Minutes;
use super::names::{NameServers, PlainName};
use super::source::{Described, Explained, Sources};
use super::tls::{FILE, MODE, OWN_FILE, PeerAuth, TlsMode};
use super::units::{GIB, KIB, MIB, TIB};

const MILLISECOND: Duration = Duration::from_millis(1);
const MINUTE: Duration = Duration::from_secs(60);
const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

const ALERT_PERCENT: Or<Count<u32>> = Or("off", Count(0..=100));

node_settings! {
    /// Where the node keeps its data. Created if missing, and locked against a second process.
    "data.dir" data_dir: PathBuf = "./data", Directory;

    /// More data directories, usually one on each further disk. Logs are spread over all of them. A
    /// node in a cluster starts without those that are bad.
    "data.extra.dirs" data_extra_dirs: Option<Vec<PathBuf>> = "none", Or("none", DirectoryList);

    /// Where the indexes are kept. They are rebuilt if they are lost. `auto` is beside the data.
    "index.dir" index_dir: Option<PathBuf> = "auto", Or("auto", Directory);

    /// The address that every listener binds.
    "host" host: IpAddr = "127.0.0.1", Address;

    /// The host that clients are told to connect to. `auto` is `host`, which then cannot be a
    /// wildcard such as `0.0.0.0`.
    "advertise" advertise: Option<String> = "auto", Or("auto", HostName);

    /// The cores that shards are pinned to. `all` is every core that the process may use.
    "cores" cores: Option<Vec<usize>> = "all", Or("all", Cores);

    /// The number of shards. `auto` is one a core. More shards than cores share them round-robin,
    /// which is meant for tests.
    "shards" shards: Option<u32> = "auto", Or("auto", Count(1..=1024u32));

    /// The memory budget of the whole process. `auto` is a quarter of the machine's memory or
    /// three quarters of the cgroup's limit, whichever is less, and at least 64MiB.
    "memory" memory: Option<usize> = "auto", Or("auto", Size(memory::MIN_BUDGET..=64 * TIB));

    /// This node's id, which Kafka clients see as the broker id. `auto` is the id that the node has
    /// had, or else its place in `peers`, from 1, or else a free one.
    "node.id" node_id: Option<NodeId> = "auto", Or("auto", NodeNumber);

    /// The nodes that found a cluster, the same list on each. A node that is not on it joins them.
    /// An entry without a port has this node's `peer.port`.
    "peers" peers: Option<Vec<HostAndPort>> = "none", Or("none", PeerList);

    /// The port for other nodes. 0 is any free port.
    "peer.port" peer_port: Option<u16> = "9645", PORT;

    /// Where other nodes reach this one. `auto` is `host`, or `advertise` if that is a wildcard.
    "peer.advertise" peer_advertise: Option<HostAndPort> = "auto", Or("auto", Reachable);

    /// How nodes know each other. `auto` is `tls` if `peer.tls.ca` is set. Without that, a peer port
    /// beyond loopback needs `off`, and whoever reaches it then controls the cluster.
    "peer.auth" peer_auth: Option<PeerAuth> = "auto",
        Or("auto", Choice(&[("tls", PeerAuth::Tls), ("off", PeerAuth::Off)]));

    /// A PEM file of the CAs that sign nodes' certificates. It turns on mutual TLS between nodes.
    "peer.tls.ca" peer_tls_ca: Option<PathBuf> = "none", FILE;

    /// The certificate that this node shows to other nodes. `auto` is `tls.cert`.
    "peer.tls.cert" peer_tls_cert: Option<PathBuf> = "auto", OWN_FILE;

    /// The key of `peer.tls.cert`.
    "peer.tls.key" peer_tls_key: Option<PathBuf> = "auto", OWN_FILE;

    /// The DNS name that every node's certificate has, and no client's may have. It need not resolve.
    "peer.tls.name" peer_tls_name: String = "ringmq-node", HostName;

/// A node that has been silent for this long is taken for dead, and others take over from it.
    /// One whose process has ended is noticed at once.
    "peer.timeout.ms" peer_timeout: Duration = "1s", Time(Duration::from_millis(400)..=MINUTE);

    /// The rack or zone of this node. A partition's replicas are spread over racks, and a consumer
    /// with `client.rack` reads from a replica in its own.
    "broker.rack" broker_rack: Option<String> = "none", Or("none", RackName);

    /// The port for Kafka clients. 0 is any free port.
    "kafka.port" kafka_port: Option<u16> = "9092", PORT;

    /// A second port for Kafka clients, which are given other addresses than those on the first.
    "kafka.external.port" kafka_external_port: Option<u16> = "off", PORT;

    /// Where the clients of `kafka.external.port` are told to connect. `auto` is `advertise`.
    "kafka.external.advertise" kafka_external_advertise: Option<HostAndPort> = "auto",
        Or("auto", Reachable);

    /// The port of the RocketMQ name server. 0 is any free port.
    "rocketmq.namesrv.port" rocketmq_namesrv_port: Option<u16> = "9876", PORT;

    /// The port of the RocketMQ broker. 0 is any free port.
    "rocketmq.port" rocketmq_port: Option<u16> = "10911", PORT;

    /// The cluster that RocketMQ's clients and tools see. Give every node the same.
    "rocketmq.cluster.name" rocketmq_cluster_name: String = "DefaultCluster", PlainName;

    /// The one broker that all nodes together appear as. Give every node the same.
    "rocketmq.broker.name" rocketmq_broker_name: String = "ringmq", PlainName;

    /// Outside name servers to register with, as a broker of their cluster. An address of this
    /// cluster's own stands for the built-in one. An entry without a port has 9876.
    "rocketmq.name.servers" rocketmq_name_servers: Option<Vec<HostAndPort>> = "none",
        Or("none", NameServers);

    /// The most queues of a topic that a RocketMQ producer creates by sending to it. Producers ask
    /// for 4 unless they are told otherwise.
    "rocketmq.default.queues" rocketmq_default_queues: i32 = "8", Count(1..=1024i32);

    /// Whether RocketMQ's consumers may use a group that `mqadmin updateSubGroup` has not created.
    "rocketmq.auto.create.groups" rocketmq_auto_create_groups: bool = "true", BOOLEAN;

    /// How long a RocketMQ client stays in its groups without a heartbeat. Clients send one every 30
    /// seconds.
    "rocketmq.client.timeout.ms" rocketmq_client_timeout: Duration = "2min",
        Time(MILLISECOND..=YEAR);

    /// The largest body of a RocketMQ message or batch, once it is inflated. It takes the place of
    /// `message.max.bytes`, but not of a topic's own `max.message.bytes`.
    "rocketmq.max.message.bytes" rocketmq_max_message_bytes: usize = "4MiB", Size(KIB..=15 * MIB);

    /// Whom a RocketMQ send waits for: `all` is SYNC_MASTER and Kafka's `acks=all`, and `leader` is
    /// ASYNC_MASTER and `acks=1`.
    "rocketmq.acks" rocketmq_acks: Acks = "all",
        Choice(&[("all", Acks::All), ("leader", Acks::Leader)]);

    /// The port for AMQP 0-9-1, which RabbitMQ's clients speak. 0 is any free port.
    "amqp.port" amqp_port: Option<u16> = "5672", PORT;

    /// The largest body of an AMQP message. It is less if a shard's memory is under 20 times this.
    "amqp.max.message.bytes" amqp_max_message_bytes: usize = "16MiB", Size(KIB..=16 * MIB);

    /// The heartbeat that AMQP clients are offered, in whole seconds. What a client answers counts. 0
    /// offers none.
    "amqp.heartbeat.ms" amqp_heartbeat: Duration = "1min",
        Time(Duration::ZERO..=Duration::from_secs(65_535));

    /// How long an AMQP client may leave a delivery from a queue unacknowledged. Then its channel is
    /// closed, and its deliveries go back.
    "amqp.consumer.timeout.ms" amqp_consumer_timeout: Option<Duration> = "30min",
        Or("off", Time(Duration::from_millis(100)..=YEAR));

/// The port for the console, the JSON API, `/metrics` and `/health`. 0 is any free port.
    "http.port" http_port: Option<u16> = "9644", PORT;

    /// Further names under which HTTP clients may reach the node, as through a proxy. Addresses,
    /// `localhost` and `advertise` always work.
    "http.hosts" http_hosts: Option<Vec<String>> = "none", Or("none", HostNames);

    /// How long a login to the console lasts.
    "http.session.ms" http_session: Duration = "12h", Time(Duration::from_secs(1)..=YEAR);

    /// Whether clients must log in, and may then do only what ACLs allow. It has to be given if
    /// `host` is not a loopback address. Give every node the same.
    "auth" auth: Auth = "off", Choice(&[("off", Auth::Off), ("required", Auth::Required)]);

    /// The password with which the user `admin` is created, if the cluster has never had that user
    /// or has no users. Give it as a variable: other users of the machine can read a command line.
    "admin.password" admin_password: Option<Secret> = "none", Or("none", Password);

    /// Makes `admin.password` replace a password that has been lost, at each start.
    "admin.password.reset" admin_password_reset: bool = "false", BOOLEAN;

    /// The users to whom ACLs do not apply. Give every node the same.
    "super.users" super_users: Vec<String> = "User:admin", UserList;

    /// How long the answer to a failed login takes.
    "connection.failed.authentication.delay.ms" connection_failed_authentication_delay: Duration =
        "100ms", Time(Duration::ZERO..=Duration::from_secs(5));

    /// A connection that has to log in is closed if it has not done so within this time.
    "connections.max.login.ms" connections_max_login: Duration = "10s", Time(MILLISECOND..=YEAR);

    /// How long a SASL login lasts. Kafka's clients renew it on the same connection, and one that
    /// does not is closed at its next request. 0 is for ever.
    "connections.max.reauth.ms" connections_max_reauth: Duration = "0ms",
        Time(Duration::ZERO..=YEAR);

    /// A PEM file with this node's certificate, and then any intermediate ones. It turns on TLS for
    /// Kafka, RocketMQ, AMQP and HTTP.
    "tls.cert" tls_cert: Option<PathBuf> = "none", FILE;

    /// A PEM file with the key of `tls.cert`, not encrypted.
    "tls.key" tls_key: Option<PathBuf> = "none", FILE;

    /// A PEM file of the CAs that sign clients' certificates. It turns on mutual TLS.
    "tls.client.ca" tls_client_ca: Option<PathBuf> = "none", FILE;

    /// With `tls.client.ca`, whether a client must show a certificate.
    "tls.client.auth" tls_client_auth: TlsMode = "required",
        Choice(&[("required", TlsMode::Mutual), ("optional", TlsMode::Optional)]);

    /// The time that a connection has for its TLS handshake.
    "tls.handshake.timeout.ms" tls_handshake_timeout: Duration = "10s", Time(MILLISECOND..=MINUTE);

    /// How often the files of certificates, keys and CAs are checked for changes. SIGHUP reads them
    /// at once.
    "tls.reload.interval.ms" tls_reload_interval: Option<Duration> = "10s",
        Or("off", Time(Duration::from_millis(10)..=YEAR));

    /// TLS on `kafka.port`: `on` asks for no client certificate, `optional` checks one that is shown,
    /// and `mutual` demands one. `auto` follows from the `tls` settings.
    "kafka.tls" kafka_tls: Option<TlsMode> = "auto", MODE;

    /// The same for `kafka.external.port`.
    "kafka.external.tls" kafka_external_tls: Option<TlsMode> = "auto", MODE;

    /// The certificate of `kafka.external.port`. `auto` is `tls.cert`.
    "kafka.external.cert" kafka_external_cert: Option<PathBuf> = "auto", OWN_FILE;

    /// The key of `kafka.external.cert`.
    "kafka.external.key" kafka_external_key: Option<PathBuf> = "auto", OWN_FILE;

    /// As `kafka.tls`, for both of RocketMQ's ports.
    "rocketmq.tls" rocketmq_tls: Option<TlsMode> = "auto", MODE;

    /// As `kafka.tls`, for `amqp.port`.
    "amqp.tls" amqp_tls: Option<TlsMode> = "auto", MODE;

    /// As `kafka.tls`, for `http.port`.
    "http.tls" http_tls: Option<TlsMode> = "auto", MODE;

    /// The certificate of `http.port`. `auto` is `tls.cert`.
    "http.cert" http_cert: Option<PathBuf> = "auto", OWN_FILE;

    /// The key of `http.cert`.
    "http.key" http_key: Option<PathBuf> = "auto", OWN_FILE;

/// When a producer is answered: `sync` once its records are on stable storage, `async` once
    /// they are written. Those survive a killed process, but a power cut can lose the latest.
    "flush" flush: Flush = "sync", Choice(&[("sync", Flush::Sync), ("async", Flush::Async)]);

    /// How soon records written with `flush=async` are synced, and so become readable.
    "flush.async.interval.ms" flush_async_interval: Duration = "10ms", Time(MILLISECOND..=MINUTE);

    /// While requests overlap and keep coming, small writes are spaced up to this far apart, so that
    /// more share each sync. That steadies latency and spares the disk. A lone producer that waits
    /// for each answer is not delayed; several are, by a quarter of this. 0 writes at once.
    "flush.linger.ms" flush_linger: Duration = "1ms", Time(Duration::ZERO..=MINUTE);

    /// The size of a commit log's segment files. A commit log is shared by many partitions.
    "log.segment.bytes" log_segment_bytes: usize = "128MiB", Size(MIB..=GIB);

    /// A segment that holds records is closed after this long, so that the cleaner can reach them.
    /// A topic's own value counts only if it is compacted: retention does not wait for segments.
    "log.roll.ms" log_roll: Duration = "1h", Time(MILLISECOND..=UNLIMITED);

    /// How old records go: `delete` drops them by age or size, and `compact` keeps the latest
    /// record of each key. A compacted topic refuses records without a key.
    "log.cleanup.policy" log_cleanup_policy: CleanupPolicy = "delete", Policies;

    /// With the `delete` policy, how long records are kept.
    "log.retention.ms" log_retention: Option<Duration> = "7d", TimeLimit;

    /// With the `delete` policy, the size of a partition beyond which its oldest records go.
    "log.retention.bytes" log_retention_bytes: Option<u64> = "unlimited", SizeLimit;

    /// How often expired records are removed. A topic with a short retention time is checked eight
    /// times within it, and every topic at once when the disk is near its watermark.
    "log.retention.check.interval.ms" log_retention_check_interval: Duration = "5min",
        Time(MILLISECOND..=YEAR);

    /// How long compaction keeps a tombstone, which is a record with a key and no value.
    "log.cleaner.delete.retention.ms" log_cleaner_delete_retention: Duration = "1d",
        Time(Duration::ZERO..=UNLIMITED);

    /// How long a record is safe from compaction.
    "log.cleaner.min.compaction.lag.ms" log_cleaner_min_compaction_lag: Duration = "0ms",
        Time(Duration::ZERO..=UNLIMITED);

    /// The longest that a record waits before its partition is due for compaction, even in the
    /// open segment of a quiet log.
    "log.cleaner.max.compaction.lag.ms" log_cleaner_max_compaction_lag: Duration = "unlimited",
        Time(MILLISECOND..=UNLIMITED);

    /// A partition is compacted once this share of its bytes has not been compacted yet.
    "log.cleaner.min.cleanable.ratio" log_cleaner_min_cleanable_ratio: Ratio = "0.5", Fraction;

    /// The open segment is closed once it holds this much of one compacted partition, so that
    /// compaction can reach it. Has no effect on other topics, as partitions share their segments.
    "log.cleaner.roll.bytes" log_cleaner_roll_bytes: usize = "1GiB", Size(14..=KAFKA_MAX);

    /// The pace of the cleaner, for each commit log. It goes faster when the disk is near its
    /// watermark.
    "log.cleaner.io.max.bytes.per.second" log_cleaner_io_max_bytes_per_second: usize = "64MiB",
        Size(KIB..=TIB);

    /// Whether the cleaner sorts by partition the segments in which many partitions have tiny
    /// batches. Their backlogs are then far quicker to read, and their bytes are written twice.
    "log.cleaner.sort.enable" log_cleaner_sort_enable: bool = "true", BOOLEAN;

    /// How often all stored records are read, so that damage is found and repaired from other
    /// replicas. The first pass begins 15 minutes after the start, or after this time if it is less.
    "log.scrub.interval.ms" log_scrub_interval: Option<Duration> = "7d",
        Or("off", Time(Duration::from_millis(100)..=YEAR));

    /// The pace of that reading, for each commit log.
    "log.scrub.bytes.per.second" log_scrub_bytes_per_second: usize = "4MiB", Size(KIB..=TIB);

    /// Whether an index of keys is built for `ringmq query`, which otherwise scans.
    "log.key.index" log_key_index: bool = "false", BOOLEAN;

    /// Produces are refused while the disk is fuller than this and also has less free than
    /// `disk.watermark.free.bytes`.
    "disk.watermark.percent" disk_watermark_percent: u32 = "85", Count(0..=100u32);

    /// Produces are refused while the disk has less free than this and is also fuller than
    /// `disk.watermark.percent`.
    "disk.watermark.free.bytes" disk_watermark_free_bytes: usize = "10GiB", Size(0..=1024 * TIB);

    /// The partitions of a topic that is created without a count.
    "num.partitions" num_partitions: u32 = "1", Count(1..=KAFKA_MAX as u32);

    /// The replicas of a topic that is created without a count, and of internal topics. With fewer
    /// nodes they have one on each, and get more as nodes join.
    "default.replication.factor" default_replication_factor: u8 = "3", Count(1..=9u8);

    /// How many replicas must have synced a record that is sent with `acks=all`. A majority always
    /// must. A partition with fewer replicas than this needs all that it has, as in Kafka 4.
    "min.insync.replicas" min_insync_replicas: u16 = "1", Count(1..=i16::MAX as u16);

    /// A replica that has not caught up with its leader for this long is out of sync. One on a dead
    /// node is at once.
    "replica.lag.time.max.ms" replica_lag_time_max: Duration = "30s",
        Time(Duration::from_millis(200)..=YEAR);

    /// How fast a node copies the replicas that are moved to it or made anew on it, unless Kafka's
    /// reassignment tool has set a throttle.
    "replica.move.bytes.per.second" replica_move_bytes_per_second: usize = "64MiB", Size(KIB..=TIB);

    /// Whether each partition's first replica takes the lead back by itself.
    "auto.leader.rebalance.enable" auto_leader_rebalance_enable: bool = "true", BOOLEAN;

    /// How long a node must have been back before it is given its leaderships again.
    "leader.rebalance.delay.ms" leader_rebalance_delay: Duration = "5s", Time(Duration::ZERO..=YEAR);

    /// Whether a topic is created when a client first asks for it.
    "auto.create.topics.enable" auto_create_topics_enable: bool = "true", BOOLEAN;

    /// Whether topics can be deleted.
    "delete.topic.enable" delete_topic_enable: bool = "true", BOOLEAN;

    /// The largest record batch that is accepted, measured after compression.
    "message.max.bytes" message_max_bytes: usize = "1048588", Size(0..=KAFKA_MAX);

    /// The most that the records of one compressed batch may expand to.
    "max.decompressed.message.bytes" max_decompressed_message_bytes: usize = "64MiB",
        Size(KIB..=KAFKA_MAX);

    /// Whose clock gives a record its time: the producer's (`CreateTime`) or the node's
    /// (`LogAppendTime`).
    "log.message.timestamp.type" log_message_timestamp_type: TimestampType = "CreateTime",
        Choice(&[
            ("CreateTime", TimestampType::CreateTime),
            ("LogAppendTime", TimestampType::LogAppendTime),
        ]);

    /// With `CreateTime`, a record dated further than this behind the node's clock is refused.
    "log.message.timestamp.before.max.ms" log_message_timestamp_before_max: Duration = "unlimited",
        Time(Duration::ZERO..=UNLIMITED);

    /// With `CreateTime`, a record dated further than this ahead of the node's clock is refused.
    "log.message.timestamp.after.max.ms" log_message_timestamp_after_max: Duration = "1h",
        Time(Duration::ZERO..=UNLIMITED);

    /// The largest Kafka request. Lowered to what the memory budget allows.
    "socket.request.max.bytes" socket_request_max_bytes: usize = "100MiB", Size(KIB..=KAFKA_MAX);

    /// The most record data in one fetch response, except that a first batch is always sent whole.
    /// Lowered to what the memory budget allows.
    "fetch.max.bytes" fetch_max_bytes: usize = "55MiB", Size(KIB..=KAFKA_MAX);

    /// The most Kafka, RocketMQ and AMQP connections at one time. `auto` follows from the memory
    /// budget and the limit on file descriptors.
    "max.connections" max_connections: Option<u32> = "auto",
        Or("auto", Count(1..=KAFKA_MAX as u32));

    /// The most Kafka, RocketMQ and AMQP connections from one address.
    "max.connections.per.ip" max_connections_per_ip: Option<u32> = "unlimited",
        Or("unlimited", Count(1..=KAFKA_MAX as u32));

    /// The most Kafka, RocketMQ and AMQP connections of a user without a quota of its own. Clients
    /// without a login count as one user.
    "max.connections.per.user" max_connections_per_user: Option<u32> = "unlimited",
        Or("unlimited", Count(1..=KAFKA_MAX as u32));

    /// The bytes a second that such a user may produce on this node.
    "quota.producer.default" quota_producer_default: Option<usize> = "unlimited",
        Or("unlimited", Size(1..=TIB));

    /// The bytes a second that such a user may fetch from this node.
    "quota.consumer.default" quota_consumer_default: Option<usize> = "unlimited",
        Or("unlimited", Size(1..=TIB));

/// A connection that has been idle for this long is closed.
    "connections.max.idle.ms" connections_max_idle: Duration = "10min", Time(MILLISECOND..=YEAR);

    /// A connection is closed if a request or response that has begun takes longer than this to finish
    /// or to move another 64KiB.
    "connections.max.stall.ms" connections_max_stall: Duration = "30s", Time(MILLISECOND..=YEAR);

    /// How long a partition remembers an idempotent producer after its last write.
    "producer.id.expiration.ms" producer_id_expiration: Duration = "1d", Time(MILLISECOND..=YEAR);

    /// How long a group that was empty waits after each new member for more, before it assigns.
    /// Kafka waits 3s, which spares a large deployment some rebalances and delays a lone consumer.
    "group.initial.rebalance.delay.ms" group_initial_rebalance_delay: Duration = "200ms",
        Time(Duration::ZERO..=MINUTE);

    /// The shortest session timeout that a group's member may ask for.
    "group.min.session.timeout.ms" group_min_session_timeout: Duration = "6s",
        Time(MILLISECOND..=YEAR);

    /// The longest session timeout that a group's member may ask for.
    "group.max.session.timeout.ms" group_max_session_timeout: Duration = "30min",
        Time(MILLISECOND..=YEAR);

    /// How long a member with `group.protocol=consumer` may be silent before its partitions go to
    /// others. A group can have its own `consumer.session.timeout.ms`.
    "group.consumer.session.timeout.ms" group_consumer_session_timeout: Duration = "45s",
        Time(Duration::from_millis(100)..=24 * 60 * MINUTE);

    /// How often such a member sends a heartbeat, and so how soon it hears of a change. It is cut to
    /// a third of the session timeout. A group can have its own `consumer.heartbeat.interval.ms`.
    "group.consumer.heartbeat.interval.ms" group_consumer_heartbeat_interval: Duration = "5s",
        Time(Duration::from_millis(10)..=60 * MINUTE);

    /// How long a member of a share group may be silent before it is removed. A group can have its own
    /// `share.session.timeout.ms`.
    "group.share.session.timeout.ms" group_share_session_timeout: Duration = "45s",
        Time(Duration::from_millis(100)..=24 * 60 * MINUTE);

    /// How often such a member sends a heartbeat. It is cut to a third of the session timeout. A group
    /// can have its own `share.heartbeat.interval.ms`.
    "group.share.heartbeat.interval.ms" group_share_heartbeat_interval: Duration = "5s",
        Time(Duration::from_millis(10)..=60 * MINUTE);

    /// How long a member of a share group has a record to itself, unless it renews the lock. A group
    /// can have its own `share.record.lock.duration.ms`.
    "group.share.record.lock.duration.ms" group_share_record_lock_duration: Duration = "30s",
        Time(Duration::from_millis(100)..=12 * 60 * MINUTE);

    /// How often a share group is given a record before it is passed over. A group can have its own
    /// `share.delivery.count.limit`.
    "group.share.delivery.count.limit" group_share_delivery_count_limit: u32 = "5",
        Count(1..=10_000u32);

    /// The most members in one group.
    "group.max.size" group_max_size: u32 = "1000", Count(1..=10_000u32);

    /// The most metadata that a member may join a group with, over all the protocols that it offers.
    "group.member.metadata.max.bytes" group_member_metadata_max_bytes: usize = "1MiB",
        Size(0..=16 * MIB);

    /// The longest metadata that may be committed with an offset.
    "offset.metadata.max.bytes" offset_metadata_max_bytes: usize = "4KiB", Size(0..=32_767);

    /// How long offsets are kept after a group has lost its members or stopped subscribing to their
    /// topic. Offsets that were committed without membership are kept this long after the commit.
    "offsets.retention.minutes" offsets_retention_minutes: Duration = "7d", Minutes;

    /// The partitions of `__consumer_offsets`, which spread groups over shards. It applies when the
    /// first group creates that topic.
    "offsets.topic.num.partitions" offsets_topic_num_partitions: u32 = "16", Count(1..=1024u32);

    /// The partitions of `__transaction_state`, which spread transactional ids over shards. It applies
    /// when the first of those creates that topic.
    "transaction.state.log.num.partitions" transaction_state_log_num_partitions: u32 = "16",
        Count(1..=1024u32);

    /// The longest timeout that a producer may ask for its transactions. One that is abandoned holds
    /// readers back until then.
    "transaction.max.timeout.ms" transaction_max_timeout: Duration = "15min", Time(MILLISECOND..=YEAR);

    /// How long a transactional id is remembered after its last transaction.
    "transactional.id.expiration.ms" transactional_id_expiration: Duration = "7d",
        Time(MILLISECOND..=YEAR);

/// The partitions of `__held_messages`, which spread delayed and half messages over shards. It
    /// applies when the first of those creates that topic.
    "holding.topic.num.partitions" holding_topic_num_partitions: u32 = "4", Count(1..=64u32);

    /// The delays that RocketMQ's levels stand for, from level 1. Consumers' retries use them too.
    "rocketmq.delay.levels" rocketmq_delay_levels: Vec<Duration> =
        "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h", Levels;

    /// How long a half message waits for its producer's decision before the first check.
    "rocketmq.transaction.timeout.ms" rocketmq_transaction_timeout: Duration = "6s",
        Time(MILLISECOND..=YEAR);

    /// The time between two checks on a half message.
    "rocketmq.transaction.check.interval.ms" rocketmq_transaction_check_interval: Duration = "30s",
        Time(MILLISECOND..=YEAR);

    /// After this many checks without a decision, a half message goes to
    /// `TRANS_CHECK_MAX_TIME_TOPIC`.
    "rocketmq.transaction.check.max" rocketmq_transaction_check_max: u32 = "15",
        Count(1..=KAFKA_MAX as u32);

/// When responses are sent zero-copy. `auto` sends large buffers that way until the kernel
    /// reports that it copied them, as it does on loopback.
    "zero.copy" zero_copy: ZeroCopy = "auto",
        Choice(&[("auto", ZeroCopy::Auto), ("always", ZeroCopy::Always), ("never", ZeroCopy::Never)]);

    /// For tests of upgrades: the node claims to work at these versions of the cluster.
    "pretend.versions" pretend_versions: Option<Versions> = "none", Or("none", VersionRange);

    /// How often the node samples its figures for the console's plots and evaluates its alerts.
    "metrics.interval.ms" metrics_interval: Duration = "2s",
        Time(Duration::from_millis(20)..=MINUTE);

    /// The most topics that have series of their own in `/metrics`. The rest are summed.
    "metrics.max.topics" metrics_max_topics: u32 = "500", Count(0..=10_000u32);

    /// The same for groups. Those that are furthest behind come first.
    "metrics.max.groups" metrics_max_groups: u32 = "500", Count(0..=10_000u32);

    /// How long a figure must stay beyond its threshold before its alert fires. Partitions without a
    /// leader wait for 15s at most.
    "alerts.for.ms" alerts_for: Duration = "1min", Time(Duration::ZERO..=YEAR);

    /// The share of its core above which a shard raises `CpuHigh`.
    "alerts.cpu.percent" alerts_cpu_percent: Option<u32> = "70", ALERT_PERCENT;

    /// Takes the place of `alerts.for.ms` for that alert.
    "alerts.cpu.for.ms" alerts_cpu_for: Duration = "5min", Time(Duration::ZERO..=YEAR);

    /// The share of `memory`, or of one of its parts, above which `MemoryHigh` is raised. Caches do
    /// not count.
    "alerts.memory.percent" alerts_memory_percent: Option<u32> = "80", ALERT_PERCENT;

    /// How full the file system of a data directory may be before `DiskFilling` is raised.
    "alerts.disk.percent" alerts_disk_percent: Option<u32> = "85", ALERT_PERCENT;

    /// What producers can send to this node's leaders, as you have measured it. Without this or the
    /// next, there is no `WriteRateHigh`.
    "alerts.write.capacity.bytes.per.second"
        alerts_write_capacity_bytes_per_second: Option<usize> = "none",
        Or("none", Size(1..=TIB));

    /// The same, in messages.
    "alerts.write.capacity.messages.per.second"
        alerts_write_capacity_messages_per_second: Option<u64> = "none",
        Or("none", Count(1..=i64::MAX as u64));

    /// The share of either capacity above which `WriteRateHigh` is raised.
    "alerts.write.percent" alerts_write_percent: Option<u32> = "80", ALERT_PERCENT;

    /// The age of a group's oldest unread message above which `ConsumerBehindInTime` is raised.
    "alerts.lag.ms" alerts_lag: Option<Duration> = "5s", Or("off", Time(MILLISECOND..=YEAR));

    /// The number of a group's unread messages above which `ConsumerBehindInMessages` is raised.
    "alerts.lag.messages" alerts_lag_messages: Option<u64> = "100000",
        Or("off", Count(0..=i64::MAX as u64));

    /// The age of an unfinished Kafka transaction above which `TransactionStuck` is raised.
    "alerts.transaction.ms" alerts_transaction: Option<Duration> = "1min",
        Or("off", Time(MILLISECOND..=YEAR));

/// How long before a certificate expires `CertificateExpiring` is raised.
    "alerts.certificate.ms" alerts_certificate: Option<Duration> = "14d",
        Or("off", Time(MILLISECOND..=UNLIMITED));

    /// How the log is written: as `text`, or as one `json` object a line.
    "log.format" log_format: LogFormat = "text",
        Choice(&[("text", LogFormat::Text), ("json", LogFormat::Json)]);

/// The least severe messages that are written to standard error.
    "log.level" log_level: Level = "info",
        Choice(&[
            ("error", Level::ERROR),
            ("warn", Level::WARN),
            ("info", Level::INFO),
            ("debug", Level::DEBUG),
            ("trace", Level::TRACE),
        ]);
}

impl Settings {
    /// The host that clients are told to connect to.
    pub fn advertised_host(&self) -> String {
        self.advertise.clone().unwrap_or_else(|| self.host.to_string())
    }

    /// `peers`, for a node whose own peer listener is at `own`.
    pub fn peer_list(&self, own: &Option<Endpoint>) -> Vec<Endpoint> {
        let port = self.peer_port.filter(|port| *port != 0).or(own.as_ref().map(|own| own.port));
        self.peers.iter().flatten().map(|peer| peer.or_port(port.unwrap_or_default())).collect()
    }

    /// The versions of the cluster at which this node can work.
    pub fn versions(&self) -> Versions {
        self.pretend_versions.unwrap_or(Versions::OF_THIS_BUILD)
    }

    /// The bytes that the whole process may use. Reads `/proc` and `/sys` unless `memory` is set.
    pub fn memory_budget(&self) -> usize {
        self.memory.unwrap_or_else(memory::default_budget)
    }

    /// Every setting, with its value as people write it.
    pub fn describe(&self) -> Vec<Described> {
        let describe = |declaration: &Declaration| Described {
            key: declaration.key,
            value: (declaration.show)(self),
            source: self.sources.of(declaration.key),
        };
        DECLARATIONS.iter().map(describe).collect()
    }

    pub fn explain(&self) -> Vec<Explained> {
        DECLARATIONS.iter().map(|declaration| declaration.explain(self)).collect()
    }
}
