//! `GET /metrics`. `docs/monitoring.md` lists what is written here.

mod exposition;
mod queues;

use std::cmp::Reverse;
use std::fs;

use ringmq_io::Space;
use ringmq_record::Timestamp;
use ringmq_replica::Activity;
use rustix::process::{Resource, getrlimit};
use rustix::time::ClockId;

use self::exposition::Exposition;
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::monitor::{
    ClusterFigures, FrontEnd, GroupLag, Load, Metrics, REFUSALS, REFUSED_LOGINS, RULES, Reading,
    Replicas, TopicFigures, cpu_time,
};
use crate::config::Settings;

/// The topic or group that stands for all those without series of their own.
const REST: &str = "(other)";
/// In ranking groups, 5 s behind weighs as much as 100,000 messages behind.
const MESSAGES_PER_MILLISECOND: u128 = 20;

pub async fn text(request: Request) -> Answer {
    let metrics = request.service.gateway.call(async |broker| broker.metrics().await).await?;
    let (settings, mut out) = (&request.service.settings, Exposition::default());
    process(&mut out, &metrics);
    shards(&mut out, &metrics.reading.shards, &metrics.replicas);
    clients(&mut out, &metrics.reading, settings);
    storage(&mut out, &metrics.reading);
    memory(&mut out, &metrics.reading);
    held_messages(&mut out, &metrics.reading);
    transactions(&mut out, &metrics);
    cluster(&mut out, metrics.cluster.as_deref());
    topics(&mut out, &metrics);
    groups(&mut out, &metrics.groups, settings.metrics_max_groups as usize);
    queues::write(&mut out, &metrics.queues, settings.metrics_max_groups as usize);
    alerts(&mut out, &metrics.alerts);
    Ok(Reply::content("text/plain; version=0.0.4; charset=utf-8", out.finish()))
}

fn epoch_seconds(time: Timestamp) -> f64 {
    time.0 as f64 / 1000.0
}

fn open_descriptors() -> Option<u64> {
    const DIRECTORY: &str = "/proc/self/fd";
    // Since Linux 6.2 its size is their number, which spares listing every connection.
    let size = fs::metadata(DIRECTORY).ok().map(|it| it.len()).filter(|size| *size > 0);
    size.or_else(|| Some(fs::read_dir(DIRECTORY).ok()?.count() as u64))
}

fn process(out: &mut Exposition, metrics: &Metrics) {
    out.gauge("ringmq_node_info", "Which node this is.").series(
        &[
            ("node_id", &metrics.node),
            ("cluster_id", &metrics.cluster_id),
            ("version", &env!("CARGO_PKG_VERSION")),
        ],
        1,
    );
    out.gauge("process_start_time_seconds", "When the node started.")
        .series(&[], epoch_seconds(metrics.started));
    out.counter("process_cpu_seconds_total", "CPU time of all threads.")
        .series(&[], cpu_time(ClockId::ProcessCPUTime).as_secs_f64());
    out.gauge("process_open_fds", "Open descriptors.").value(open_descriptors());
    out.gauge("process_max_fds", "The limit on them.").value(getrlimit(Resource::Nofile).current);
    out.gauge("ringmq_certificate_expiry_timestamp_seconds", "When the first certificate expires.")
        .value(metrics.reading.certificate_expiry.map(epoch_seconds));
}

fn shards(out: &mut Exposition, loads: &[Load], replicas: &[Replicas]) {
    let each = |value: fn(&Load) -> u64| loads.iter().map(value).enumerate();
    out.counter("ringmq_shard_cpu_seconds_total", "CPU time of the shard's thread.")
        .by("shard", loads.iter().map(|it| it.cpu.as_secs_f64()).enumerate());
    out.counter("ringmq_received_messages_total", "Messages that leaders have appended.")
        .by("shard", each(|it| it.flow.received.messages));
    out.counter("ringmq_received_bytes_total", "Their bytes, as they are stored.")
        .by("shard", each(|it| it.flow.received.bytes));
    out.counter("ringmq_sent_messages_total", "Messages sent to consumers.")
        .by("shard", each(|it| it.flow.sent.messages));
    out.counter("ringmq_sent_bytes_total", "Their bytes, as they are sent.")
        .by("shard", each(|it| it.flow.sent.bytes));
    out.gauge("ringmq_shard_connections", "Clients' connections that the shard serves.")
        .by("shard", each(|it| it.connections));
    out.gauge("ringmq_replicas", "Replicas of partitions.")
        .by("shard", each(|it| it.replicas as u64));

    let each = |value: fn(&Replicas) -> u64| replicas.iter().map(value);
    out.gauge("ringmq_leaders", "Replicas that lead.")
        .by("shard", each(|it| it.leaders).enumerate());
    out.gauge("ringmq_stored_bytes", "What the live records of all replicas take.")
        .by("shard", each(|it| it.bytes).enumerate());
    out.gauge(
        "ringmq_followers_out_of_sync",
        "Followers of this node's leaders that are not in sync.",
    )
    .series(&[], each(|it| it.followers_out_of_sync).sum::<u64>());
    out.gauge("ringmq_follower_lag_batches", "The most batches that a follower in sync lacks.")
        .value(each(|it| it.entries_behind).max());
    out.gauge(
        "ringmq_replicas_catching_up",
        "Replicas here that are being copied from their leaders.",
    )
    .series(&[], each(|it| it.catching_up).sum::<u64>());
}

fn clients(out: &mut Exposition, reading: &Reading, settings: &Settings) {
    let all = || FrontEnd::ALL.map(FrontEnd::name).into_iter().zip(&reading.clients);
    out.histogram(
        "ringmq_request_duration_seconds",
        "From reading a request to having its answer.",
    );
    for (protocol, clients) in all() {
        for (kind, times) in clients.requests() {
            out.times(&[("protocol", &protocol), ("kind", &kind.name())], times);
        }
    }
    out.counter("ringmq_failed_produces_total", "Produce requests that got an error.")
        .by("protocol", all().map(|(name, clients)| (name, clients.failed_produces)));
    out.gauge("ringmq_connections", "Open connections of clients.")
        .by("protocol", all().map(|(name, clients)| (name, clients.open)));
    out.counter("ringmq_opened_connections_total", "Connections that clients have opened.")
        .by("protocol", all().map(|(name, clients)| (name, clients.opened)));
    out.counter("ringmq_refused_logins_total", "Logins that have failed.")
        .by("protocol", REFUSED_LOGINS.by_protocol().map(|(it, count)| (it.name(), count)));
    out.counter("ringmq_refusals_total", "Refusals for lack of a login or a permission.")
        .by("protocol", REFUSALS.by_protocol().map(|(it, count)| (it.name(), count)));
    out.gauge("ringmq_write_capacity_bytes_per_second", "What the node was stated to take.")
        .value(settings.alerts_write_capacity_bytes_per_second);
    out.gauge("ringmq_write_capacity_messages_per_second", "The same, in messages.")
        .value(settings.alerts_write_capacity_messages_per_second);
}

fn storage(out: &mut Exposition, Reading { storage, directories, .. }: &Reading) {
    out.histogram("ringmq_sync_duration_seconds", "The time that the disk takes to sync a log.")
        .times(&[], &storage.syncs);
    out.histogram("ringmq_replication_duration_seconds", "How long writes wait for followers.")
        .times(&[], &storage.replication);
    out.counter("ringmq_log_written_bytes_total", "Bytes written to the logs, by followers too.")
        .series(&[], storage.written_bytes);

    let spaces = |value: fn(Space) -> u64| {
        directories.iter().filter_map(move |it| Some((it.path.display(), value(it.space?))))
    };
    out.gauge("ringmq_disk_size_bytes", "The size of a data directory's file system.")
        .by("directory", spaces(|space| space.total));
    out.gauge("ringmq_disk_free_bytes", "What the node may still fill of it.")
        .by("directory", spaces(|space| space.available));
    out.gauge("ringmq_directory_online", "0 if the node has started without the directory.")
        .by("directory", directories.iter().map(|it| (it.path.display(), u8::from(it.is_online))));

    let sum = |value: fn(&Activity) -> u64| storage.cleaners.iter().map(value).sum::<u64>();
    out.counter("ringmq_cleaner_written_bytes_total", "Bytes that the cleaner has copied.")
        .series(&[], storage.copied_bytes);
    out.counter("ringmq_cleaner_jobs_total", "What the cleaner has finished.").by(
        "kind",
        [
            ("retirement", sum(|it| it.retired_segments)),
            ("rewrite", sum(|it| it.rewrites)),
            ("compaction", sum(|it| it.passes)),
            ("scrub", sum(|it| it.scrubs)),
        ],
    );
    out.gauge("ringmq_cleaners_busy", "Logs whose cleaner is copying.")
        .series(&[], sum(|it| u64::from(it.is_rewriting || it.is_compacting)));
    out.counter("ringmq_repaired_batches_total", "Damaged batches replaced from other replicas.")
        .series(&[], sum(|it| it.repaired_batches));
}

fn memory(out: &mut Exposition, Reading { memory, shares, .. }: &Reading) {
    out.gauge("process_resident_memory_bytes", "Resident memory.").series(&[], memory.resident);
    out.gauge("ringmq_memory_in_use_bytes", "Resident memory, without caches and free buffers.")
        .series(&[], memory.in_use());
    out.gauge("ringmq_memory_budget_bytes", "The setting `memory`.").series(&[], memory.budget);
    out.gauge("ringmq_memory_share_used_ratio", "How full a part of the budget is.")
        .by("share", shares.by_name());
}

fn held_messages(out: &mut Exposition, Reading { held, .. }: &Reading) {
    out.gauge("ringmq_held_messages", "Delayed and half messages.")
        .by("state", [("delayed", held.delayed), ("undecided", held.undecided), ("due", held.due)]);
    out.gauge("ringmq_held_lateness_seconds", "How long the next of them has been due.")
        .series(&[], held.lateness.as_secs_f64());
}

fn transactions(out: &mut Exposition, Metrics { transactions, replicas, .. }: &Metrics) {
    out.gauge("ringmq_open_transactions", "Unfinished transactions that this node coordinates.")
        .series(&[], transactions.count);
    out.gauge("ringmq_oldest_transaction_age_seconds", "The age of the oldest of them.")
        .series(&[], transactions.oldest.first().map_or(0.0, |(_, age)| age.as_secs_f64()));
    out.gauge("ringmq_transaction_held_back_messages", "Messages beyond the last stable offsets.")
        .series(&[], replicas.iter().map(|shard| shard.held_back).sum::<u64>());
}

fn cluster(out: &mut Exposition, cluster: Option<&ClusterFigures>) {
    out.gauge("ringmq_cluster_has_controller", "0 if the metadata's voters have no majority.")
        .value(cluster.map(|it| u8::from(it.has_controller)));
    let nodes = cluster.into_iter().flat_map(|it| &it.nodes);
    out.gauge("ringmq_cluster_node_up", "Whether a node answers.")
        .by("node_id", nodes.map(|(node, is_up)| (node, u8::from(*is_up))));
    out.gauge("ringmq_cluster_partitions", "All partitions.")
        .value(cluster.map(|it| it.partitions));
    out.gauge("ringmq_cluster_leaderless_partitions", "Partitions without a leader.")
        .value(cluster.map(|it| it.leaderless));
    out.gauge(
        "ringmq_cluster_under_replicated_partitions",
        "Partitions short of replicas in sync.",
    )
    .value(cluster.map(|it| it.under_replicated));
    out.gauge("ringmq_cluster_moving_partitions", "Partitions whose replicas are being moved.")
        .value(cluster.map(|it| it.moving));
}

fn topics(out: &mut Exposition, metrics: &Metrics) {
    let named = metrics.topics.iter().map(|(name, it)| (name.as_deref().unwrap_or(REST), it));
    let mut topics: Vec<_> = named.collect();
    topics.sort_unstable_by_key(|(name, _)| *name);
    let each = |value: fn(&TopicFigures) -> u64| topics.iter().map(move |it| (it.0, value(it.1)));
    out.counter("ringmq_topic_received_messages_total", "Messages that leaders have appended.")
        .by("topic", each(|it| it.flow.received.messages));
    out.counter("ringmq_topic_received_bytes_total", "Their bytes, as they are stored.")
        .by("topic", each(|it| it.flow.received.bytes));
    out.counter("ringmq_topic_sent_messages_total", "Messages sent to consumers.")
        .by("topic", each(|it| it.flow.sent.messages));
    out.counter("ringmq_topic_sent_bytes_total", "Their bytes, as they are sent.")
        .by("topic", each(|it| it.flow.sent.bytes));
    out.gauge("ringmq_topic_partitions", "Partitions that this node leads.")
        .by("topic", each(|it| it.stock.partitions));
    out.gauge("ringmq_topic_messages", "The offsets between their starts and ends.")
        .by("topic", each(|it| it.stock.messages));
    out.gauge("ringmq_topic_size_bytes", "What one replica of each takes.")
        .by("topic", each(|it| it.stock.bytes));
    out.gauge("ringmq_topic_backlog_messages", "Unread messages, summed over this node's groups.")
        .by("topic", each(|it| it.backlog));
}

/// The `limit` groups that are furthest behind, and for each protocol one that stands for the rest.
fn furthest_behind(groups: &[GroupLag], limit: usize) -> Vec<GroupLag> {
    let weight = |lag: &GroupLag| {
        u128::from(lag.messages).max(lag.time.as_millis() * MESSAGES_PER_MILLISECOND)
    };
    let mut ranked: Vec<_> = groups.iter().collect();
    ranked.sort_unstable_by_key(|lag| (&*lag.group == REST, Reverse(weight(lag)), &lag.group));
    let (own, rest) = ranked.split_at(ranked.partition_point(|lag| &*lag.group != REST).min(limit));
    let sum = |front_end| {
        let alike = || rest.iter().filter(move |lag| lag.front_end == front_end);
        Some(GroupLag {
            time: alike().map(|lag| lag.time).max()?,
            messages: alike().map(|lag| lag.messages).sum(),
            members: alike().map(|lag| lag.members).sum(),
            group: REST.into(),
            front_end,
        })
    };
    own.iter().copied().cloned().chain(FrontEnd::ALL.into_iter().filter_map(sum)).collect()
}

fn groups(out: &mut Exposition, groups: &[GroupLag], limit: usize) {
    let shown = furthest_behind(groups, limit);
    let each = |out: &mut Exposition, value: fn(&GroupLag) -> Option<f64>| {
        for (lag, value) in shown.iter().filter_map(|lag| Some((lag, value(lag)?))) {
            out.series(&[("group", &lag.group), ("protocol", &lag.front_end.name())], value);
        }
    };
    out.gauge("ringmq_groups", "Groups that this node coordinates.").series(&[], groups.len());
    out.gauge("ringmq_group_lag_messages", "Messages after the group's committed offsets.");
    each(out, |lag| Some(lag.messages as f64));
    out.gauge("ringmq_group_lag_seconds", "The age of the oldest of them.");
    each(out, |lag| Some(lag.time.as_secs_f64()));
    out.gauge("ringmq_group_members", "The members of a Kafka group.");
    each(out, |lag| lag.members.map(|members| members as f64));
}

fn alerts(out: &mut Exposition, counts: &[(usize, usize)]) {
    out.gauge("ringmq_alerts", "Alerts that this node has raised.");
    for (rule, (pending, firing)) in RULES.iter().zip(counts) {
        for (state, count) in [("pending", pending), ("firing", firing)] {
            out.series(&[("alert", &rule.name), ("state", &state)], count);
        }
    }
}
