//! The requests that manage users, ACLs and quotas, what callers are told they may do, and the audit log.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;

use crate::support::groups::group_id;
use crate::support::http::password_of;
use crate::support::requests::*;
use crate::support::sasl::*;
use crate::support::{Batch, Client, Node, Topic, assert_code, assert_says, wait_for};

#[test]
fn acls_users_and_quotas_are_managed_and_each_change_is_audited() {
    let node = Node::options().closed().start();
    let mut admin = node.client_of("admin");
    acls_are_created_found_and_deleted(&mut admin);
    credentials_are_checked_and_listed(&mut admin);
    quotas_are_checked_and_listed(&mut admin);
    the_admins_password_is_not_described(&mut admin);
    callers_get_what_they_may_have_of_a_request(&node, &mut admin);

    let topic = admin.create(&Topic::named("audited"), 1, &[("retention.ms", "5000")]);
    admin.alter(&topic, "retention.ms", "6000");
    admin.commit(&group_id("g\nINFO forged"), &topic, 0);
    admin.delete_group(2, &group_id("g\nINFO forged"));
    admin.delete(&topic);
    let log = node.log();
    assert_says(
        &log,
        &[
            "audit: created user \"admin\" from admin.password",
            "audit: added the ACL allow \"ann\" read on prefixed topic \"pay\" user=\"admin\" address=127.0.0.1 protocol=kafka",
            "audit: removed the ACL deny \"*\" write on literal topic \"payroll\"",
            "audit: created user \"bob\": set SCRAM-SHA-256",
            "audit: deleted user \"bob\"",
            "audit: set the produce quota of the default user to 2000000",
            "audit: created topic \"audited\" with {\"retention.ms\": \"5000\"}",
            "audit: changed the settings of topic \"audited\"",
            "audit: deleted group \"g\\nINFO forged\"",
            "audit: deleted topic \"audited\"",
        ],
    );
    assert!(!log.contains("\nINFO forged"), "{log}");

    let groups = (0..5000).map(|number| group_id(&format!("flood{number}"))).collect();
    let mut ann = node.client_of("ann");
    ann.call(5, &DescribeGroupsRequest::default().with_groups(groups));
    assert!(node.log().matches("\"flood").count() < 1000);
    wait_for("the count of those left out", || {
        ann.describe_group(&group_id("one more"));
        node.log().contains(" refusals were left out").then_some(())
    });
}

fn acls_are_created_found_and_deleted(admin: &mut Client) {
    for version in 1..=3 {
        let good = [
            acl("ann", "read topic pay*"),
            acl("*", "deny write topic payroll"),
            acl("ann", "read topic *"),
            acl("ann", "read group payroll"),
        ];
        let any = || good[0].clone();
        let bad = [
            any().with_principal(text("Group:staff")),
            any().with_host(text("example.com")),
            any().with_resource_name(text("")),
            any().with_resource_name(text(&"x".repeat(513))),
            any().with_resource_type(6),
            any().with_resource_type(4),
            any().with_resource_pattern_type(2),
            any().with_operation(ANY),
            any().with_permission_type(0),
        ];
        let request =
            CreateAclsRequest::default().with_creations([&good[..], &good, &bad].concat());
        let results = admin.call(version, &request).results;
        let codes: Vec<_> = results.iter().map(|result| result.error_code).collect();
        assert_eq!(codes, [&[0; 8][..], &[42; 9]].concat(), "{results:?}");

        let mut names = |request: DescribeAclsRequest| -> Vec<String> {
            let response = admin.call(version, &request);
            assert_code!(response.error_code, None);
            response.resources.iter().map(|it| it.resource_name.to_string()).collect()
        };
        let about = |name| {
            all_acls_request()
                .with_resource_type_filter(2)
                .with_resource_name_filter(Some(text(name)))
        };
        assert_eq!(names(all_acls_request()), ["*", "payroll", "pay", "payroll"]);
        assert_eq!(names(about("payroll")), ["payroll"]);
        assert_eq!(names(about("payroll").with_pattern_type_filter(2)), ["*", "payroll", "pay"]);
        assert_eq!(names(about("pay").with_pattern_type_filter(3)), [""; 0]);
        assert_eq!(
            names(all_acls_request().with_principal_filter(Some(text("User:*")))),
            ["payroll"]
        );
        assert_eq!(names(all_acls_request().with_resource_type_filter(6)), [""; 0]);

        let filters =
            vec![any_acl().with_operation(0), any_acl().with_permission_type(2), any_acl()];
        let results = admin.call(version, &DeleteAclsRequest::default().with_filters(filters));
        let results =
            results.filter_results.iter().map(|it| (it.error_code, it.matching_acls.len()));
        assert_eq!(results.collect::<Vec<_>>(), [(42, 0), (0, 1), (0, 3)]);
        assert_eq!(admin.call(version, &all_acls_request()).resources, []);
    }
}

fn credentials_are_checked_and_listed(admin: &mut Client) {
    let good = || sha256().upsertion("bob", "sesame");
    for bad in [
        good().with_iterations(4095),
        good().with_iterations(16_385),
        good().with_name(text("")),
        good().with_salt(vec![0; 129].into()),
        good().with_mechanism(sha512().code),
    ] {
        assert_code!(admin.alter_user(vec![bad], vec![]), UnacceptableCredential);
    }
    assert_code!(
        admin.alter_user(vec![good().with_mechanism(3)], vec![]),
        UnsupportedSaslMechanism
    );
    assert_code!(admin.alter_user(vec![good(), good()], vec![]), DuplicateResource);
    assert_code!(admin.alter_user(vec![good()], vec![sha512().deletion("bob")]), ResourceNotFound);
    let describe = |admin: &mut Client, names: &[&str]| -> Vec<(i16, Vec<(i8, i32)>)> {
        let users = names.iter().map(|name| UserName::default().with_name(text(name))).collect();
        let request = DescribeUserScramCredentialsRequest::default().with_users(Some(users));
        let results = admin.call(0, &request).results.into_iter();
        results
            .map(|it| {
                (
                    it.error_code,
                    it.credential_infos.iter().map(|it| (it.mechanism, it.iterations)).collect(),
                )
            })
            .collect()
    };
    assert_eq!(describe(admin, &["bob", "admin", "admin"]), [(91, vec![]), (92, vec![])]);
    assert_code!(admin.alter_user(vec![good()], vec![]), None);
    assert_eq!(describe(admin, &[]), [(0, vec![(1, 8192), (2, 8192)]), (0, vec![(1, 4096)])]);
    assert_code!(admin.alter_user(vec![], vec![sha256().deletion("bob")]), None);
    assert_eq!(describe(admin, &[]).len(), 1);
}

fn quotas_are_checked_and_listed(admin: &mut Client) {
    const RATE: &str = "producer_byte_rate";
    let entry = |kind, name: Option<&str>, key, value: Option<f64>| {
        let entity =
            EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text));
        let op = OpData::default().with_key(text(key)).with_value(value.unwrap_or(0.0));
        EntryData::default()
            .with_entity(vec![entity])
            .with_ops(vec![op.with_remove(value.is_none())])
    };
    let describe = |admin: &mut Client, version, components| -> Vec<(Option<String>, f64)> {
        let request = DescribeClientQuotasRequest::default().with_components(components);
        let entries = admin.call(version, &request).entries.unwrap().into_iter();
        entries
            .map(|it| (only(it.entity).entity_name.map(|it| it.to_string()), only(it.values).value))
            .collect()
    };
    for version in 0..=1 {
        let request = AlterClientQuotasRequest::default().with_entries(vec![
            entry("user", None, RATE, Some(2e6)),
            entry("user", Some("bob"), "max_connections", Some(3.0)),
            entry("client-id", Some("bob"), RATE, Some(1.0)),
            entry("user", Some("bob"), "request_percentage", Some(1.0)),
            entry("user", Some("bob"), RATE, Some(-1.0)),
            entry("user", Some("bob"), RATE, Some(f64::NAN)),
        ]);
        for check_only in [true, false] {
            assert_eq!(describe(admin, version, vec![]), []);
            let entries =
                admin.call(version, &request.clone().with_validate_only(check_only)).entries;
            assert_eq!(
                entries.iter().map(|it| it.error_code).collect::<Vec<_>>(),
                [0, 0, 42, 42, 42, 42]
            );
        }
        let (default, bob) = ((None, 2e6), (Some("bob".to_owned()), 3.0));
        let users = |kind, name: Option<&str>| {
            let component = ComponentData::default().with_entity_type(text("user"));
            vec![component.with_match_type(kind).with_match(name.map(text))]
        };
        assert_eq!(describe(admin, version, users(2, None)), [default.clone(), bob.clone()]);
        assert_eq!(describe(admin, version, users(1, None)), [default]);
        assert_eq!(describe(admin, version, users(0, Some("bob"))), [bob]);
        let removals = vec![
            entry("user", None, RATE, None),
            entry("user", Some("bob"), "max_connections", None),
        ];
        admin.call(version, &request.with_entries(removals));
    }
}

fn the_admins_password_is_not_described(admin: &mut Client) {
    let node =
        DescribeConfigsResource::default().with_resource_type(4).with_resource_name(text("1"));
    let request = DescribeConfigsRequest::default().with_include_synonyms(true);
    let response = admin.call(4, &request.with_resources(vec![node.with_configuration_keys(None)]));
    assert!(!format!("{response:?}").contains(&password_of("admin")));
    let setting =
        only(response.results).configs.into_iter().find(|it| *it.name == *"admin.password");
    assert_eq!(setting.map(|it| (it.is_sensitive, it.value)), Some((true, None)));
}

fn callers_get_what_they_may_have_of_a_request(node: &Node, admin: &mut Client) {
    const READ: i32 = 1 << 3;
    const WRITE: i32 = 1 << 4;
    const DESCRIBE: i32 = 1 << 8;
    let [open, closed] = ["open", "closed"].map(|name| admin.create(&Topic::named(name), 1, &[]));
    let group = admin.new_group();
    admin.add_user("ann", &["write topic open", "create topic new", "read group topic-*"]);
    let mut ann = node.client_of("ann");

    let [mut both, other] =
        [&closed, &open].map(|it| it.produce_request([(0, Batch::of(["x"]).encode())]));
    both.topic_data.extend(other.topic_data);
    let answers = ann.call(PRODUCE, &both).responses;
    assert_eq!(
        answers.iter().map(|it| it.partition_responses[0].error_code).collect::<Vec<_>>(),
        [29, 0]
    );
    let [mut both, other] = [&closed, &open].map(|it| it.list_offsets_request(0, LATEST));
    both.topics.extend(other.topics);
    let answers = ann.call(LIST_OFFSETS, &both).topics;
    let answers = answers
        .iter()
        .map(|it| (it.name.as_str(), it.partitions[0].error_code, it.partitions[0].offset));
    assert_eq!(answers.collect::<Vec<_>>(), [("open", 0, 1), ("closed", 29, -1)]);
    assert_eq!(admin.end_offset(&closed, 0), 0);
    for topic in [closed, Topic::named("missing")] {
        assert_code!(ann.describe(&topic).error_code, TopicAuthorizationFailed);
    }

    let created = ann.try_create(Topic::named("new").creatable(1, &[]));
    assert_eq!(
        (created.error_code, created.topic_config_error_code, created.configs),
        (0, 29, Some(vec![]))
    );
    let request = open.metadata_request(false).with_include_topic_authorized_operations(true);
    let response = ann.call(10, &request.with_include_cluster_authorized_operations(true));
    assert_eq!(response.cluster_authorized_operations, 0);
    assert_eq!(only(response.topics).topic_authorized_operations, WRITE | DESCRIBE);
    let request = DescribeGroupsRequest::default().with_include_authorized_operations(true);
    let described = only(ann.call(5, &request.with_groups(vec![group])).groups);
    assert_eq!(described.authorized_operations, READ | DESCRIBE);
}
