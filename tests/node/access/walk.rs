//! Every version of every advertised API: without a login, without permission, and with just enough.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request, StrBytes};

use crate::support::groups::{commit_request, group_id};
use crate::support::requests::*;
use crate::support::sasl::{acl, all_acls_request, any_acl, sha256};
use crate::support::transactions::{Identity, Style, Transactor};
use crate::support::{Batch, Client, Node, Topic, assert_code, wait_for};

/// What requests name: a topic, a group, a transactional id and a user.
const NAMED: &str = "vault";
/// One of each that no request names, and the contents of all. No refused caller may see it.
const HIDDEN: &str = "treasure";
/// A share group cannot have the name of another group.
const SHARED: &str = "shared";

const EVERYTHING: [&str; 4] =
    ["all topic *", "all group *", "all transactional-id *", "all cluster"];
const BEFORE_LOGIN: [ApiKey; 3] =
    [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];

/// Gives the response as text, or `None` if the node hangs up.
type Ask = dyn Fn(&mut Client, i16) -> Option<String>;

struct Case {
    api: ApiKey,
    versions: RangeInclusive<i16>,
    /// All of these. `|` separates permissions of which one will do.
    needs: &'static [&'static str],
    effect: Effect,
    ask: Box<Ask>,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// Its answer is part of the state that refused requests must not change.
    Reads,
    /// The same, and with permission the answer has what is hidden.
    Reveals,
    /// It is never refused, and reveals only with permission.
    Sifts,
    Other,
}

use Effect::*;

fn case<R: Request<Response: std::fmt::Debug> + 'static>(
    effect: Effect,
    needs: &'static [&'static str],
    request: impl Fn(i16) -> R + 'static,
) -> Case {
    let ask = move |client: &mut Client, version| {
        client.try_call(version, &request(version)).map(|response| format!("{response:?}"))
    };
    let (api, versions) = (R::KEY.try_into().unwrap(), R::VERSIONS.min..=R::VERSIONS.max);
    Case { api, versions, needs, effect, ask: Box::new(ask) }
}

impl Case {
    fn since(self, first: i16) -> Self {
        Self { versions: first..=*self.versions.end(), ..self }
    }

    fn until(self, last: i16) -> Self {
        Self { versions: *self.versions.start()..=last, ..self }
    }

    fn ask_newest(&self, client: &mut Client) -> String {
        (self.ask)(client, *self.versions.end()).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, client: &mut Client, lacking: &str) {
        for version in self.versions.clone() {
            let answer = (self.ask)(client, version).unwrap();
            let context = format!("{:?} v{version} without {lacking}: {answer}", self.api);
            assert!(!answer.contains(HIDDEN), "{context}");
            let expected = (self.effect != Sifts).then(|| refusal_for(lacking));
            // Before version 3, that response has no place for an error.
            if (self.api, version < 3) != (ApiKey::DescribeLogDirs, true) {
                assert_eq!(refusals_in(&answer), Vec::from_iter(expected), "{context}");
            }
        }
    }
}

const REFUSALS: [(&str, i16); 4] =
    [("topic", 29), ("group", 30), ("cluster", 31), ("transactional-id", 53)];

fn refusal_for(need: &str) -> i16 {
    let kind = need.split([' ', '|']).nth(1);
    REFUSALS.iter().find(|(known, _)| Some(*known) == kind).unwrap().1
}

fn refusals_in(answer: &str) -> Vec<i16> {
    let codes = REFUSALS.into_iter().map(|(_, code)| code);
    let has = |code: &i16| {
        [',', ' '].iter().any(|end| answer.contains(&format!("error_code: {code}{end}")))
    };
    codes.filter(has).collect()
}

macro_rules! with {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut made = <$type>::default();
        $(made.$field = $value;)*
        made
    }};
}

fn name<T: From<StrBytes>>() -> T {
    text(NAMED).into()
}

fn topic_cases(topic: &'static Topic) -> Vec<Case> {
    use alter_configs_request as alter;
    use create_partitions_request::CreatePartitionsTopic;
    use delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
    use delete_topics_request::DeleteTopicState;
    use describe_configs_request::DescribeConfigsResource;
    use describe_topic_partitions_request::TopicRequest;
    use incremental_alter_configs_request as edit;
    use metadata_request::MetadataRequestTopic;
    let describe_settings = |kind, name: &'static str| {
        move |_| {
            let resource = with!(DescribeConfigsResource {
                resource_type: kind,
                resource_name: text(name),
                configuration_keys: None
            });
            with!(DescribeConfigsRequest { resources: vec![resource] })
        }
    };
    let replace_settings = |kind, name: &'static str| {
        move |_| {
            let resource = with!(alter::AlterConfigsResource {
                resource_type: kind,
                resource_name: text(name)
            });
            with!(AlterConfigsRequest { resources: vec![resource] })
        }
    };
    let edit_settings = |kind, name: &'static str, key: &'static str| {
        move |_| {
            let config =
                with!(edit::AlterableConfig { name: text(key), value: Some(text("55555")) });
            let resource = with!(edit::AlterConfigsResource {
                resource_type: kind,
                resource_name: text(name),
                configs: vec![config]
            });
            with!(IncrementalAlterConfigsRequest { resources: vec![resource] })
        }
    };
    vec![
        case(Reveals, &["read topic vault"], |_| topic.fetch_request([(0, 0)])),
        case(Other, &["read topic vault"], |_| topic.fetch_request([(0, 0)]).with_session_epoch(0))
            .since(7),
        case(Other, &["write topic vault"], |_| {
            topic.produce_request([(0, Batch::of(["x"]).encode())])
        }),
        case(Reads, &["describe topic vault"], |_| topic.list_offsets_request(0, LATEST)),
        case(Reads, &["describe topic vault|cluster-action cluster"], |_| {
            topic.epoch_request(0, 1)
        }),
        case(Reads, &["describe topic vault"], |_| topic.metadata_request(true)),
        case(Reads, &["describe topic vault"], |_| {
            let asked = with!(MetadataRequestTopic { name: None, topic_id: topic.id });
            with!(MetadataRequest { topics: Some(vec![asked]) })
        })
        .since(12),
        case(Sifts, &["describe topic treasure"], |version| {
            with!(MetadataRequest { topics: (version == 0).then(Vec::new) })
        }),
        case(Other, &["describe topic used", "create topic used|create cluster"], |_| {
            Topic::named("used").metadata_request(true)
        }),
        case(Reads, &["describe topic vault"], |_| {
            with!(DescribeTopicPartitionsRequest {
                topics: vec![with!(TopicRequest { name: name() })]
            })
        }),
        case(Sifts, &["describe topic treasure"], |_| DescribeTopicPartitionsRequest::default()),
        case(Reads, &["describe-configs topic vault"], describe_settings(2, NAMED)),
        case(Reads, &["describe-configs group vault"], describe_settings(32, NAMED)),
        case(Reads, &["describe-configs cluster"], describe_settings(4, "1")),
        case(Other, &["alter-configs topic vault"], replace_settings(2, NAMED)),
        case(Other, &["alter-configs cluster"], replace_settings(4, "")),
        case(Other, &["alter-configs topic vault"], edit_settings(2, NAMED, "max.message.bytes")),
        case(
            Other,
            &["alter-configs group vault"],
            edit_settings(32, NAMED, "consumer.session.timeout.ms"),
        ),
        case(
            Other,
            &["alter-configs cluster"],
            edit_settings(4, "1", "leader.replication.throttled.rate"),
        ),
        case(Other, &["create topic made|create cluster"], |_| {
            create_request(vec![Topic::named("made").creatable(1, &[])])
        }),
        case(Other, &["alter topic vault"], |_| {
            let asked = with!(CreatePartitionsTopic { name: name(), count: 2, assignments: None });
            with!(CreatePartitionsRequest { topics: vec![asked] })
        }),
        case(Other, &["delete topic vault"], |_| {
            let partitions = vec![with!(DeleteRecordsPartition { offset: 1 })];
            with!(DeleteRecordsRequest {
                topics: vec![with!(DeleteRecordsTopic { name: name(), partitions: partitions })]
            })
        }),
        case(Other, &["delete topic vault|delete cluster"], |version| {
            topic.delete_request(version)
        }),
        case(Other, &["delete topic vault|delete cluster"], |_| {
            with!(DeleteTopicsRequest {
                topics: vec![with!(DeleteTopicState { name: None, topic_id: topic.id })]
            })
        })
        .since(6),
    ]
}

fn find_request(key_type: i8, version: i16) -> FindCoordinatorRequest {
    match version {
        ..4 => with!(FindCoordinatorRequest { key_type: key_type, key: name() }),
        _ => with!(FindCoordinatorRequest { key_type: key_type, coordinator_keys: vec![name()] }),
    }
}

fn offsets_request(version: i16, is_for_all: bool) -> OffsetFetchRequest {
    use offset_fetch_request::*;
    if version < 8 {
        let asked = with!(OffsetFetchRequestTopic { name: name(), partition_indexes: vec![0] });
        return with!(OffsetFetchRequest {
            group_id: name(),
            topics: (!is_for_all).then_some(vec![asked])
        });
    }
    let asked = with!(OffsetFetchRequestTopics { name: name(), partition_indexes: vec![0] });
    let group = with!(OffsetFetchRequestGroup {
        group_id: name(),
        topics: (!is_for_all).then_some(vec![asked])
    });
    with!(OffsetFetchRequest { groups: vec![group] })
}

fn group_cases(topic: &'static Topic) -> Vec<Case> {
    use join_group_request::JoinGroupRequestProtocol;
    use offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
    vec![
        case(Reads, &["describe group vault"], |version| find_request(0, version)),
        case(Reveals, &["describe group vault", "describe topic vault"], |version| {
            offsets_request(version, false)
        }),
        case(Reveals, &["describe group vault"], |version| offsets_request(version, true)).since(2),
        case(Sifts, &["describe group treasure|describe cluster"], |_| {
            ListGroupsRequest::default()
        }),
        case(Reads, &["describe group vault"], |_| {
            with!(DescribeGroupsRequest { groups: vec![name()] })
        }),
        case(Reads, &["describe group vault"], |_| {
            with!(ConsumerGroupDescribeRequest { group_ids: vec![name()] })
        }),
        case(Other, &["read group vault", "read topic vault"], |_| {
            commit_request(&name(), topic, &[(0, 0)])
        }),
        case(Other, &["delete group vault", "read topic vault"], |_| {
            let partitions = vec![OffsetDeleteRequestPartition::default()];
            let asked = with!(OffsetDeleteRequestTopic { name: name(), partitions: partitions });
            with!(OffsetDeleteRequest { group_id: name(), topics: vec![asked] })
        }),
        case(Other, &["delete group vault"], |_| {
            with!(DeleteGroupsRequest { groups_names: vec![name()] })
        }),
        case(Other, &["read group vault"], |_| {
            with!(JoinGroupRequest {
                group_id: name(),
                session_timeout_ms: 60_000,
                protocol_type: text("consumer"),
                protocols: vec![with!(JoinGroupRequestProtocol { name: text("range") })],
            })
        }),
        case(Other, &["read group vault"], |_| with!(SyncGroupRequest { group_id: name() })),
        case(Other, &["read group vault"], |_| with!(HeartbeatRequest { group_id: name() })),
        case(Other, &["read group vault"], |_| with!(LeaveGroupRequest { group_id: name() })),
        case(Other, &["read group vault", "describe topic vault"], |_| {
            with!(ConsumerGroupHeartbeatRequest {
                group_id: name(),
                member_id: name(),
                rebalance_timeout_ms: 60_000,
                subscribed_topic_names: Some(vec![name()]),
                topic_partitions: Some(Vec::new()),
            })
        }),
    ]
}

/// With the version after the crate's last, and with a session for an acknowledgement.
fn share_case<R: Request<Response: std::fmt::Debug> + 'static>(
    effect: Effect,
    needs: &'static [&'static str],
    request: R,
) -> Case {
    let api = R::KEY.try_into().unwrap();
    let ask = move |client: &mut Client, version| {
        if api == ApiKey::ShareAcknowledge {
            let opening = with!(ShareFetchRequest {
                group_id: Some(group_id(SHARED)),
                member_id: Some(name())
            });
            client.try_call(1, &opening)?;
        }
        let response = match version > R::VERSIONS.max {
            true => client.try_call_newer(&request, false)?.0,
            false => client.try_call(version, &request)?,
        };
        Some(format!("{response:?}"))
    };
    Case { api, versions: R::VERSIONS.min..=R::VERSIONS.max + 1, needs, effect, ask: Box::new(ask) }
}

fn share_cases(topic: &'static Topic) -> Vec<Case> {
    use alter_share_group_offsets_request::*;
    use delete_share_group_offsets_request::*;
    use describe_share_group_offsets_request::*;
    use share_acknowledge_request::{AcknowledgePartition, AcknowledgeTopic};
    use share_fetch_request::{FetchPartition, FetchTopic};
    const CONSUME: &[&str] = &["read group shared", "read topic vault"];
    let asked =
        with!(DescribeShareGroupOffsetsRequestTopic { topic_name: name(), partitions: vec![0] });
    let asked = with!(DescribeShareGroupOffsetsRequestGroup {
        group_id: group_id(SHARED),
        topics: Some(vec![asked])
    });
    let fetch = with!(ShareFetchRequest {
        group_id: Some(group_id(SHARED)),
        member_id: Some(name()),
        max_records: 1,
        topics: vec![with!(FetchTopic {
            topic_id: topic.id,
            partitions: vec![FetchPartition::default()]
        })],
    });
    let acknowledge = with!(ShareAcknowledgeRequest {
        group_id: Some(group_id(SHARED)),
        member_id: Some(name()),
        share_session_epoch: 1,
        topics: vec![with!(AcknowledgeTopic {
            topic_id: topic.id,
            partitions: vec![AcknowledgePartition::default()]
        })],
    });
    vec![
        case(Reads, &["describe group shared"], |_| {
            with!(ShareGroupDescribeRequest { group_ids: vec![group_id(SHARED)] })
        }),
        share_case(
            Reads,
            &["describe group shared", "describe topic vault"],
            with!(DescribeShareGroupOffsetsRequest { groups: vec![asked] }),
        ),
        case(Other, CONSUME, |_| {
            let asked = with!(AlterShareGroupOffsetsRequestTopic {
                topic_name: name(),
                partitions: vec![Default::default()]
            });
            with!(AlterShareGroupOffsetsRequest { group_id: group_id(SHARED), topics: vec![asked] })
        }),
        case(Other, &["delete group shared", "read topic vault"], |_| {
            let asked = with!(DeleteShareGroupOffsetsRequestTopic { topic_name: name() });
            with!(DeleteShareGroupOffsetsRequest {
                group_id: group_id(SHARED),
                topics: vec![asked]
            })
        }),
        case(Other, &["read group shared", "describe topic vault"], |_| {
            with!(ShareGroupHeartbeatRequest {
                group_id: group_id(SHARED),
                member_id: name(),
                subscribed_topic_names: Some(vec![name()]),
            })
        }),
        share_case(Other, CONSUME, fetch),
        share_case(Other, CONSUME, acknowledge),
    ]
}

fn transaction_cases(topic: &'static Topic, open: &'static Identity) -> Vec<Case> {
    use add_partitions_to_txn_request::{AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction};
    use describe_producers_request::TopicRequest;
    use txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic};
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    const ID: &str = "write transactional-id vault";
    vec![
        case(Reads, &["describe transactional-id vault"], |version| find_request(1, version))
            .since(1),
        case(Reads, &["describe transactional-id vault"], |_| {
            with!(DescribeTransactionsRequest { transactional_ids: vec![name()] })
        }),
        case(Sifts, &["describe transactional-id treasure"], |_| {
            ListTransactionsRequest::default()
        }),
        case(Reads, &["read topic vault"], |_| {
            with!(DescribeProducersRequest {
                topics: vec![with!(TopicRequest { name: name(), partition_indexes: vec![0] })]
            })
        }),
        case(Other, &["idempotent-write cluster|write topic *"], |_| producer_id_request()),
        case(Other, &[ID, "write topic vault"], |_| {
            open.clone().produce_request(topic, 0, Batch::of(["x"]))
        }),
        case(Other, &[ID, "write topic vault"], |_| open.add_request(topic, &[0])).until(3),
        case(Other, &["cluster-action cluster"], |_| {
            let transaction = with!(AddPartitionsToTxnTransaction {
                transactional_id: name(),
                producer_id: open.producer,
                producer_epoch: open.epoch,
                topics: vec![with!(AddPartitionsToTxnTopic { name: name(), partitions: vec![0] })],
            });
            with!(AddPartitionsToTxnRequest { transactions: vec![transaction] })
        })
        .since(4),
        case(Other, &[ID, "read group vault"], |_| {
            with!(AddOffsetsToTxnRequest {
                transactional_id: name(),
                producer_id: open.producer,
                producer_epoch: open.epoch,
                group_id: name()
            })
        }),
        case(Other, &[ID, "read group vault", "read topic vault"], |_| {
            let partitions = vec![TxnOffsetCommitRequestPartition::default()];
            with!(TxnOffsetCommitRequest {
                transactional_id: name(),
                producer_id: open.producer,
                producer_epoch: open.epoch,
                group_id: name(),
                topics: vec![with!(TxnOffsetCommitRequestTopic {
                    name: name(),
                    partitions: partitions
                })],
            })
        }),
        case(Other, &["alter cluster|cluster-action cluster"], |_| {
            let topics =
                vec![with!(WritableTxnMarkerTopic { name: name(), partition_indexes: vec![0] })];
            let marker = with!(WritableTxnMarker {
                producer_id: open.producer,
                producer_epoch: open.epoch,
                topics: topics
            });
            with!(WriteTxnMarkersRequest { markers: vec![marker] })
        }),
        case(Other, &[ID], |_| open.end_request(false)),
        case(Other, &[ID], |_| Identity::new(NAMED, Style::Explicit).init_request(60_000)),
    ]
}

fn quota_request(user: &str) -> AlterClientQuotasRequest {
    use alter_client_quotas_request::{EntityData, EntryData, OpData};
    let entity =
        vec![with!(EntityData { entity_type: text("user"), entity_name: Some(text(user)) })];
    let ops = vec![with!(OpData { key: text("producer_byte_rate"), value: 1e9 })];
    with!(AlterClientQuotasRequest { entries: vec![with!(EntryData { entity: entity, ops: ops })] })
}

fn cluster_cases() -> Vec<Case> {
    use alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
    use alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
    use elect_leaders_request::TopicPartitions;
    const DESCRIBE: &[&str] = &["describe cluster"];
    const ALTER: &[&str] = &["alter cluster"];
    vec![
        case(Reads, &[], |_| DescribeClusterRequest::default()),
        case(Reveals, DESCRIBE, |_| all_acls_request()),
        case(Reveals, DESCRIBE, |_| DescribeUserScramCredentialsRequest::default()),
        case(Reads, DESCRIBE, |_| ListPartitionReassignmentsRequest::default()),
        case(Other, DESCRIBE, |_| with!(DescribeLogDirsRequest { topics: None })),
        case(Other, DESCRIBE, |_| DescribeQuorumRequest::default()),
        case(Reveals, &["describe-configs cluster"], |_| DescribeClientQuotasRequest::default()),
        case(Reveals, &["describe-configs cluster"], |_| ListConfigResourcesRequest::default()),
        case(Other, &["alter-configs cluster"], |_| quota_request(NAMED)),
        case(Other, ALTER, |_| {
            with!(CreateAclsRequest { creations: vec![acl(NAMED, "all cluster")] })
        }),
        case(Other, ALTER, |_| with!(DeleteAclsRequest { filters: vec![any_acl()] })),
        case(Other, ALTER, |_| {
            with!(AlterUserScramCredentialsRequest {
                upsertions: vec![sha256().upsertion(NAMED, "x")]
            })
        }),
        case(Other, ALTER, |_| with!(UnregisterBrokerRequest { broker_id: BrokerId(1) })),
        case(Other, ALTER, |_| {
            with!(ElectLeadersRequest {
                topic_partitions: Some(vec![with!(TopicPartitions {
                    topic: name(),
                    partitions: vec![0]
                })])
            })
        }),
        case(Other, ALTER, |_| {
            let partitions =
                vec![with!(ReassignablePartition { replicas: Some(vec![BrokerId(1)]) })];
            with!(AlterPartitionReassignmentsRequest {
                topics: vec![with!(ReassignableTopic { name: name(), partitions: partitions })]
            })
        }),
        case(Other, ALTER, |_| {
            let topics = vec![with!(AlterReplicaLogDirTopic { name: name(), partitions: vec![0] })];
            with!(AlterReplicaLogDirsRequest {
                dirs: vec![with!(AlterReplicaLogDir { topics: topics })]
            })
        }),
    ]
}

/// A topic with a record, a group with an offset in it, and a transaction that is open there.
fn furnish(node: &Node, name: &str) -> (Topic, Identity) {
    let mut admin = node.client_of("admin");
    let topic = admin.create(&Topic::named(name), 1, &[("max.message.bytes", "99999")]);
    admin.produce(&topic, 0, &Batch::of([HIDDEN]));
    admin.new_group();
    let mut commit = commit_request(&group_id(name), &topic, &[(0, 1)]);
    commit.topics[0].partitions[0].committed_metadata = Some(text(HIDDEN));
    wait_for("a commit", || {
        (admin.call(8, &commit).topics[0].partitions[0].error_code == 0).then_some(())
    });
    let identity = Identity::new(name, Style::Explicit);
    wait_for("a coordinator", || {
        (admin.call(3, &identity.find_request()).error_code == 0).then_some(())
    });
    let mut transactor = Transactor { client: admin, identity };
    assert_code!(transactor.init(600_000), None);
    transactor.write(&topic, 0, Batch::of([HIDDEN]));
    (topic, transactor.identity)
}

#[test]
fn every_api_needs_a_login_and_exactly_its_permissions() {
    let node = Node::options().closed().set("offsets.topic.num.partitions", 1).start();
    let mut admin = node.client_of("admin");
    furnish(&node, HIDDEN);
    let (topic, open) = &*Box::leak(Box::new(furnish(&node, NAMED)));
    admin.add_user(HIDDEN, &["read topic other"]);
    assert_code!(only(admin.call(1, &quota_request(HIDDEN)).entries).error_code, None);
    admin.add_user("ann", &[]);
    let cases = [
        cluster_cases(),
        transaction_cases(topic, open),
        group_cases(topic),
        share_cases(topic),
        topic_cases(topic),
    ];
    let cases: Vec<_> = cases.into_iter().flatten().collect();

    let advertised = node.client().call(3, &versions_request()).api_keys;
    for api in
        advertised.iter().filter(|it| BEFORE_LOGIN.iter().all(|key| *key as i16 != it.api_key))
    {
        let key = ApiKey::try_from(api.api_key).unwrap();
        let walked = cases.iter().filter(|case| case.api == key).flat_map(|it| it.versions.clone());
        let versions = key.valid_versions().min.max(api.min_version)..=api.max_version;
        assert_eq!(BTreeSet::from_iter(walked), versions.collect(), "{key:?} needs a case here");
    }

    let state = |admin: &mut Client| -> Vec<String> {
        let views = cases.iter().filter(|case| case.effect != Other);
        let view = |case: &Case| {
            let answer = case.ask_newest(admin);
            assert!(case.effect == Reads || answer.contains(HIDDEN), "{answer}");
            answer
        };
        views.map(view).collect()
    };
    let (before, mut ann) = (state(&mut admin), node.client_of("ann"));
    let changes = || {
        node.log()
            .lines()
            .filter(|it| {
                it.contains("audit: ") && it.contains("user=\"ann\"") && !it.contains("refused")
            })
            .count()
    };
    for case in &cases {
        for version in case.versions.clone() {
            assert_eq!((case.ask)(&mut node.client(), version), None, "{:?} v{version}", case.api);
        }
        if let Some(first) = case.needs.first() {
            case.assert_refused(&mut ann, first);
        }
    }
    for case in &cases {
        for need in case.needs {
            let denials: Vec<_> = need.split('|').map(|it| format!("deny {it}")).collect();
            let rules: Vec<_> = denials.iter().map(String::as_str).chain(EVERYTHING).collect();
            admin.set_acls("ann", &rules);
            case.assert_refused(&mut ann, need);
        }
    }
    admin.set_acls("ann", &[]);
    for (after, before) in state(&mut admin).into_iter().zip(before) {
        assert_eq!(after, before);
    }
    assert_eq!(changes(), 0);

    admin.set_acls("ann", &["describe group vault"]);
    for version in 2..=OffsetFetchRequest::VERSIONS.max {
        let answer = format!("{:?}", ann.call(version, &offsets_request(version, true)));
        assert!(!answer.contains(HIDDEN), "all offsets leave out a topic that is hidden: {answer}");
    }

    let (views, changers): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.effect != Other);
    for case in views.into_iter().chain(changers) {
        let enough: Vec<_> = case.needs.iter().map(|it| it.split('|').next().unwrap()).collect();
        admin.set_acls("ann", &enough);
        let answer = case.ask_newest(&mut ann).replace("topic_config_error_code: 29", "");
        assert_eq!(refusals_in(&answer), [0_i16; 0], "{:?} with {enough:?}: {answer}", case.api);
        assert!(case.effect != Sifts || answer.contains(HIDDEN), "{answer}");
    }
    assert!(changes() > 0);
}
