//! Keeps the table of APIs in `docs/kafka.md` current.

use std::fs;

use kafka_protocol::messages::ApiKey;

use super::SERVED;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/kafka.md");
const HEADING: &str = "| API | Key | Versions |\n|---|---|---|\n";

const STREAMS: &str = "`group.protocol=streams`; Streams runs with its default, `classic`";
const INTERNAL: &str = "between Kafka's own nodes";
const VOTERS: &str = "the cluster chooses its own voters";

/// The APIs of Kafka 4.4 that `kafka-protocol` has no name for.
const NEWER: [(&str, i16, &str); 4] = [
    ("StreamsGroupHeartbeat", 88, STREAMS),
    ("StreamsGroupDescribe", 89, STREAMS),
    ("StreamsGroupTopologyDescriptionUpdate", 93, STREAMS),
    ("UnregisterController", 94, VOTERS),
];

fn why_not(api: ApiKey) -> &'static str {
    use ApiKey::*;
    let name = format!("{api:?}");
    match api {
        _ if name.contains("ShareGroupState") => INTERNAL,
        _ if name.ends_with("DelegationToken") => "delegation tokens",
        GetTelemetrySubscriptions | PushTelemetry => {
            "clients then keep their metrics to themselves"
        }
        UpdateFeatures => "features have fixed levels",
        AddRaftVoter | RemoveRaftVoter => VOTERS,
        Vote
        | BeginQuorumEpoch
        | EndQuorumEpoch
        | FetchSnapshot
        | UpdateRaftVoter
        | Envelope
        | AlterPartition
        | BrokerRegistration
        | BrokerHeartbeat
        | ControllerRegistration
        | AllocateProducerIds
        | AssignReplicasToDirs => INTERNAL,
        _ => panic!("{name} is not served, and the table must say why"),
    }
}

fn rows() -> String {
    let unserved = |reason| format!("not served: {reason}");
    let known = ApiKey::iter().map(|api| {
        let versions = match SERVED.iter().find(|(served, _)| *served == api) {
            Some((_, range)) if range.min == range.max => range.min.to_string(),
            Some((_, range)) => format!("{}-{}", range.min, range.max),
            None => unserved(why_not(api)),
        };
        (api as i16, format!("{api:?}"), versions)
    });
    let newer = NEWER.map(|(name, key, reason)| (key, name.to_owned(), unserved(reason)));
    let mut all: Vec<_> = known.chain(newer).collect();
    all.sort();
    all.iter().map(|(key, name, versions)| format!("| {name} | {key} | {versions} |\n")).collect()
}

#[test]
fn the_kafka_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(HEADING).unwrap();
    let after: String = rest.split_inclusive('\n').skip_while(|row| row.starts_with('|')).collect();
    let current = format!("{before}{HEADING}{}{after}", rows());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, current).unwrap();
    }
    assert!(page == current, "run `UPDATE_DOCS=1 cargo test --lib kafka_page`");
}
