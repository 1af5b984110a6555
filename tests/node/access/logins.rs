//! SASL, and what a connection may do before, between and after logins.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Message;

use crate::support::http::password_of;
use crate::support::requests::*;
use crate::support::sasl::*;
use crate::support::tls::Authority;
use crate::support::wire::frame;
use crate::support::{Batch, Client, Node, Topic, assert_code, assert_says, wait_for};

fn is_served(client: &mut Client) -> bool {
    client.try_call(0, &DescribeClusterRequest::default()).is_some()
}

#[test]
fn every_mechanism_logs_in_at_every_version() {
    let node = Node::options().closed().start();
    let password = password_of("admin");

    for version in 0..=SaslAuthenticateRequest::VERSIONS.max {
        let mut client = node.client();
        let offered = client.handshake(1, PLAIN).mechanisms;
        assert_eq!(offered, [PLAIN, sha256().name, sha512().name].map(text));
        let response = client.call(version, &token_request(&format!("admin\0admin\0{password}")));
        assert_eq!((response.error_code, response.session_lifetime_ms), (0, 0));
        assert!(is_served(&mut client));
    }
    for scram in [sha256(), sha512()] {
        let mut client = node.client();
        assert_code!(client.scram(scram, "admin", &password).error_code, None);
        assert!(is_served(&mut client));

        // After version 0 of the handshake, tokens travel bare.
        let mut client = node.client();
        assert_code!(client.handshake(0, scram.name).error_code, None);
        client.send_bytes(&frame(Scram::first("admin").as_bytes()));
        let (last, expected) = scram.last("admin", &password, &client.receive_frame().unwrap());
        client.send_bytes(&frame(last.as_bytes()));
        assert_eq!(client.receive_frame().unwrap(), expected);
        assert!(is_served(&mut client));
    }
    assert_code!(
        node.client_of("admin").alter_user(vec![sha512().upsertion("a", "b")], vec![]),
        None
    );
    for (token, is_right) in
        [("\0a\0b", true), ("\0a\0c", false), ("admin\0a\0b", false), ("a", false)]
    {
        let mut client = node.client();
        assert_code!(client.handshake(0, PLAIN).error_code, None);
        client.send_bytes(&frame(token.as_bytes()));
        assert_eq!(client.receive_frame().is_some(), is_right, "{token:?}");
    }

    let mut client = node.client();
    assert_code!(client.handshake(1, "GSSAPI").error_code, UnsupportedSaslMechanism);
    client.assert_hung_up();
    let mut client = node.client();
    assert_code!(client.call(2, &token_request("\0a\0b")).error_code, IllegalSaslState);
    client.assert_hung_up();
    let mut client = node.client();
    client.challenge(sha256(), "admin");
    assert!(!is_served(&mut client));
}

#[test]
fn a_wrong_password_is_slow_and_looks_like_an_unknown_user() {
    const DELAY: Duration = Duration::from_millis(150);
    let options = Node::options().closed().set("log.level", "trace");
    let node = options.set("connection.failed.authentication.delay.ms", DELAY.as_millis()).start();
    let mut refusals = Vec::new();
    for (user, scram) in
        [("admin", None), ("typo\nWARN", None), ("admin", Some(sha512())), ("typo", Some(sha256()))]
    {
        let (mut client, began) = (node.client(), Instant::now());
        refusals.push(match scram {
            Some(scram) => client.scram(scram, user, "a wrong guess"),
            None => client.try_plain(user, "a wrong guess").unwrap(),
        });
        assert!(began.elapsed() >= DELAY);
        client.assert_hung_up();
    }
    assert_code!(refusals[0].error_code, SaslAuthenticationFailed);
    assert!(refusals.iter().all(|refusal| *refusal == refusals[0]), "{refusals:?}");

    // A made-up challenge is steady, and has the form of some real one.
    let challenge = |user: &str| {
        let challenge = String::from_utf8(node.client().challenge(sha256(), user).into()).unwrap();
        let (salt, count) = challenge.split_once(",s=").unwrap().1.split_once(",i=").unwrap();
        (BASE64_STANDARD.decode(salt).unwrap(), count.to_owned())
    };
    let form = |user: &str| {
        let (salt, count) = challenge(user);
        ((!salt.iter().all(u8::is_ascii_alphanumeric)).then_some(salt.len()), count)
    };
    assert_eq!(challenge("typo"), challenge("typo"));
    assert_ne!(challenge("typo"), challenge("other"));
    assert_eq!(form("typo"), form("admin"));
    node.client_of("admin").add_user("ann", &[]);
    let made_up = (0..40).map(|number| form(&format!("user{number}")));
    assert_eq!(BTreeSet::from_iter(made_up), [form("admin"), form("ann")].into());

    // Many guesses at once are not even looked at, and hold up no other user.
    let guess = token_request(&plain_token("ann", "a wrong guess"));
    let mut guessers: Vec<_> = (0..100).map(|_| node.client()).collect();
    guessers.iter_mut().for_each(|client| drop(client.handshake(1, PLAIN)));
    let began = Instant::now();
    let pending: Vec<_> = guessers.iter_mut().map(|client| client.send(2, &guess)).collect();
    let answers =
        guessers.iter_mut().zip(pending).filter_map(|(client, it)| client.try_receive(it));
    let judged = answers.count() as u128;
    assert!((20..=21 + began.elapsed().as_millis() / 500).contains(&judged), "{judged}");
    node.client_of("admin");
    wait_for("another chance", || node.client().try_plain("ann", &password_of("ann")));

    let log = node.log();
    assert_says(
        &log,
        &[
            "audit: refused a login: the password or signature is wrong user=\"admin\" address=127.0.0.1 protocol=kafka",
            "audit: refused a login: there is no such user address=127.0.0.1",
            "too many wrong guesses",
        ],
    );
    for secret in ["a wrong guess", "typo", &password_of("admin"), &password_of("ann")] {
        assert!(!log.contains(secret), "{secret} is in:\n{log}");
    }
}

#[test]
fn before_a_login_a_connection_gets_small_requests_and_little_time() {
    let node = Node::options().closed().set("connections.max.login.ms", "1s").start();
    let mut admin = node.client_of("admin");
    let mut client = node.client();
    client.send_bytes(&5000_i32.to_be_bytes());
    client.assert_hung_up();
    node.wait_for_log("a request of 5000 bytes is not within 8 and 4096");

    let mut chatty = node.client();
    wait_for("the end", || chatty.try_call(3, &versions_request()).is_none().then_some(()));
    node.wait_for_log("audit: refused a client that did not log in in time");
    let topic = admin.new_topic(1);
    admin.produce(&topic, 0, &Batch::filler(100_000));
}

#[test]
fn a_login_expires_unless_the_same_user_renews_it() {
    let node = Node::options().closed().set("connections.max.reauth.ms", "1500ms").start();
    node.client_of("admin").add_user("ann", &[]);
    let (mut lazy, mut renewing) = (node.client_of("ann"), node.client());
    wait_for("the login to expire", || {
        let response = renewing.scram(sha256(), "ann", &password_of("ann"));
        assert_eq!((response.error_code, response.session_lifetime_ms), (0, 1500));
        assert!(is_served(&mut renewing));
        (!is_served(&mut lazy)).then_some(())
    });
    node.wait_for_log("audit: refused DescribeCluster after its login had expired user=\"ann\"");
    let refusal = renewing.scram(sha256(), "admin", &password_of("admin"));
    assert_code!(refusal.error_code, SaslAuthenticationFailed);
    renewing.assert_hung_up();
    assert_code!(
        node.client_of("ann").handshake(1, sha256().name).error_code,
        UnsupportedSaslMechanism
    );
}

#[test]
fn changes_reach_connections_that_are_open_and_fetches_that_wait() {
    let node = Node::options().closed().start();
    let mut admin = node.client_of("admin");
    let topic = admin.create(&Topic::named("payments"), 1, &[]);
    admin.add_user("ann", &["write topic pay*", "read topic pay*"]);
    let (mut ann, batch) = (node.client_of("ann"), Batch::of(["x"]));
    ann.produce(&topic, 0, &batch);

    let waiting = topic.fetch_request([(0, 1)]).with_min_bytes(1).with_max_wait_ms(50_000);
    let mut reader = node.client_of("ann");
    let pending = reader.send(FETCH, &waiting);
    admin.set_acls("ann", &["read group *"]);
    admin.produce(&topic, 0, &batch);
    let answer = only(fetched(reader.receive(pending)));
    assert_code!(answer.error_code, TopicAuthorizationFailed);
    assert!(answer.records.unwrap_or_default().is_empty());
    let request = topic.produce_request([(0, batch.encode())]);
    assert_code!(produced(ann.call(PRODUCE, &request)).error_code, TopicAuthorizationFailed);
    node.wait_for_log("audit: refused write on topic \"payments\" user=\"ann\" address=127.0.0.1");

    // A new password leaves a connection open. A new user of the same name does not.
    admin.add_user("ann", &["write topic payments"]);
    ann.produce(&topic, 0, &batch);
    admin.delete_user("ann");
    admin.add_user("ann", &["write topic payments"]);
    assert!(ann.try_call(PRODUCE, &request).is_none());
    assert_eq!(admin.end_offset(&topic, 0), 3);

    let from = |host| {
        CreateAclsRequest::default()
            .with_creations(vec![acl("*", "deny all topic *").with_host(text(host))])
    };
    admin.call(3, &from("127.0.0.2"));
    node.client_of("ann").produce(&topic, 0, &batch);
    admin.call(3, &from("::ffff:127.0.0.1"));
    assert_code!(
        produced(node.client_of("ann").call(PRODUCE, &request)).error_code,
        TopicAuthorizationFailed
    );
    admin.produce(&topic, 0, &batch);
}

#[test]
fn a_certificate_names_the_user_unless_it_logs_in() {
    let authority = Authority::new("test CA");
    let options = Node::options().closed().tls(&authority.server());
    let node = options.set("tls.client.ca", authority.path().display()).start();
    let tunnel = authority.tunnel(node.kafka(), Some(&authority.client("carol")));
    let mut admin = Client::connect(tunnel.address()).logged_in("admin");
    let (topic, batch) = (admin.create(&Topic::named("carols"), 1, &[]), Batch::filler(20_000));
    let mut carol = Client::connect(tunnel.address());
    let request = topic.produce_request([(0, batch.encode())]);
    assert_code!(produced(carol.call(PRODUCE, &request)).error_code, TopicAuthorizationFailed);
    admin.set_acls("carol", &["write topic carols"]);
    carol.produce(&topic, 0, &batch);
    assert_code!(carol.handshake(1, PLAIN).error_code, IllegalSaslState);
}

#[test]
fn without_auth_a_login_is_checked_and_not_needed() {
    let node = Node::options().set("connection.failed.authentication.delay.ms", 0).start();
    node.client().alter_user(vec![sha256().upsertion("ann", &password_of("ann"))], vec![]);
    assert_code!(
        node.client().try_plain("ann", "wrong").unwrap().error_code,
        SaslAuthenticationFailed
    );
    let mut ann = node.client_of("ann");
    ann.new_topic(1);
    let request = CreateAclsRequest::default().with_creations(vec![acl("ann", "all cluster")]);
    assert_code!(only(ann.call(3, &request).results).error_code, SecurityDisabled);
}
