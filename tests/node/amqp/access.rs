//! Logins and permissions, for every method.

use ringmq::amqp::wire::Long;
use serde_json::{Value as Json, json};

use super::{fill, wait_for_message};
use crate::support::amqp::{
    Amqp, Greeting, Method, Properties, Table, consumption, declaration, exchange_declaration,
    inquiry, publication,
};
use crate::support::http::{acl, password_of};
use crate::support::tls::Authority;
use crate::support::{Batch, Node, Topic, assert_says};

const ENTRY: &str = "read vhost /";

fn log_in(node: &Node, user: &str) -> Amqp {
    Amqp::connect_as(node.amqp(), &Greeting::of(user, &password_of(user)))
}

/// An instance of a method that names something, with the permissions that it takes. There is no
/// wildcard, so a new method has to be judged here.
fn guarded(method: Method<'_>) -> Vec<(Method<'static>, &'static [&'static str])> {
    let (key, arguments, no_wait, if_unused) = ("k", Table::default(), false, false);
    let (queue, exchange, destination, source) = ("q", "e", "amq.direct", "e");
    let to_queue: &[&str] = &["write queue /q", "read exchange /e"];
    let to_exchange: &[&str] = &["write exchange /amq.direct", "read exchange /e"];
    let (kind, is_durable, is_auto_delete, is_internal) = Default::default();
    let passive = Method::ExchangeDeclare {
        name: "e",
        kind,
        is_passive: true,
        is_durable,
        is_auto_delete,
        is_internal,
        no_wait,
        arguments,
    };
    match method {
        Method::ExchangeDeclare { .. } => vec![
            (exchange_declaration("new", "direct", arguments), &["create exchange /new"]),
            (passive, &["describe exchange /e"]),
        ],
        Method::ExchangeDelete { .. } => vec![(
            Method::ExchangeDelete { name: "new", if_unused, no_wait },
            &["delete exchange /new"],
        )],
        Method::ExchangeBind { .. } => vec![(
            Method::ExchangeBind { destination, source, key, no_wait, arguments },
            to_exchange,
        )],
        Method::ExchangeUnbind { .. } => vec![(
            Method::ExchangeUnbind { destination, source, key, no_wait, arguments },
            to_exchange,
        )],
        Method::QueueDeclare { .. } => {
            vec![
                (declaration("new", arguments), &["create queue /new"]),
                (inquiry("q"), &["describe queue /q"]),
            ]
        }
        Method::QueueBind { .. } => {
            vec![(Method::QueueBind { queue, exchange, key, no_wait, arguments }, to_queue)]
        }
        Method::QueueUnbind { .. } => {
            vec![(Method::QueueUnbind { queue, exchange, key, arguments }, to_queue)]
        }
        Method::QueuePurge { .. } => {
            vec![(Method::QueuePurge { name: "q", no_wait }, &["read queue /q"])]
        }
        Method::QueueDelete { .. } => {
            vec![(
                Method::QueueDelete { name: "new", if_unused, if_empty: false, no_wait },
                &["delete queue /new"],
            )]
        }
        Method::Consume { .. } => {
            vec![(consumption(queue, "", false, arguments), &["read queue /q"])]
        }
        Method::Get { .. } => vec![(Method::Get { queue, no_ack: true }, &["read queue /q"])],
        Method::Publish { .. } => vec![
            (publication(exchange, key, false), &["write exchange /e"]),
            (publication("", "q", false), &["write exchange /amq.default"]),
        ],
        // These concern only the connection itself and what it has been given, or are not for clients.
        Method::Start { .. }
        | Method::StartOk { .. }
        | Method::Secure { .. }
        | Method::SecureOk { .. }
        | Method::Tune { .. }
        | Method::TuneOk { .. }
        | Method::Open { .. }
        | Method::OpenOk
        | Method::Close { .. }
        | Method::CloseOk
        | Method::Blocked { .. }
        | Method::Unblocked
        | Method::UpdateSecret { .. }
        | Method::UpdateSecretOk
        | Method::ChannelOpen
        | Method::ChannelOpenOk
        | Method::Flow { .. }
        | Method::FlowOk { .. }
        | Method::ChannelClose { .. }
        | Method::ChannelCloseOk
        | Method::AccessRequest
        | Method::AccessRequestOk { .. }
        | Method::ExchangeDeclareOk
        | Method::ExchangeDeleteOk
        | Method::ExchangeBindOk
        | Method::ExchangeUnbindOk
        | Method::QueueDeclareOk { .. }
        | Method::QueueBindOk
        | Method::QueuePurgeOk { .. }
        | Method::QueueDeleteOk { .. }
        | Method::QueueUnbindOk
        | Method::Qos { .. }
        | Method::QosOk
        | Method::ConsumeOk { .. }
        | Method::Cancel { .. }
        | Method::CancelOk { .. }
        | Method::Return { .. }
        | Method::Deliver { .. }
        | Method::GetOk { .. }
        | Method::GetEmpty
        | Method::Ack { .. }
        | Method::Reject { .. }
        | Method::RecoverAsync { .. }
        | Method::Recover { .. }
        | Method::RecoverOk
        | Method::Nack { .. }
        | Method::ConfirmSelect { .. }
        | Method::ConfirmSelectOk
        | Method::TxSelect
        | Method::TxSelectOk
        | Method::TxCommit
        | Method::TxCommitOk
        | Method::TxRollback
        | Method::TxRollbackOk => vec![],
    }
}

#[test]
fn every_method_needs_a_login_and_its_permissions() {
    let node = Node::options().closed().set("connection.failed.authentication.delay.ms", 0).start();
    for (method, channel) in Method::all().into_iter().flat_map(|method| [(method, 0), (method, 1)])
    {
        let mut stranger = Amqp::silent(node.amqp());
        stranger.start().unwrap();
        stranger.channel = channel;
        let answer = stranger.try_call(method);
        let is_turned_away =
            |it: Method<'_>| matches!(it, Method::Close { code: 503 | 504, .. } | Method::CloseOk);
        assert!(
            answer.as_ref().is_none_or(|it| is_turned_away(it.method())),
            "{method:?} got {answer:?}"
        );
    }
    let api = node.api().as_user("admin");
    api.add_user("ann", &[]);
    let greet = |password: &str| {
        Amqp::silent(node.amqp()).greet(&Greeting::of("ann", password)).unwrap().closing()
    };
    assert_says(&greet("wrong").unwrap().1, &["ACCESS_REFUSED", "password is wrong"]);
    assert_says(&greet(&password_of("ann")).unwrap().1, &["NOT_ALLOWED", "vhost"]);

    let mut admin = log_in(&node, "admin");
    admin.declare("q", &[]);
    admin.declare_exchange("e", "direct", &[]);
    api.permit_only("ann", &[ENTRY]);
    let (mut ann, mut renewer) = (log_in(&node, "ann"), log_in(&node, "ann"));
    renewer.channel = 0;
    renewer.call(Method::UpdateSecret { secret: Long(password_of("ann").as_bytes()), reason: b"" });
    renewer.send(Method::UpdateSecret { secret: Long(b"wrong"), reason: b"" });
    renewer.assert_closed(530, &["new secret refused"]);
    let grant = |needs: &[&str], route: &str| {
        let acls: Vec<_> = needs.iter().map(|need| acl("ann", need)).collect();
        if !acls.is_empty() {
            api.call(route, json!({ "acls": acls })).ok();
        }
    };
    let send = |client: &mut Amqp, method| match method {
        Method::Publish { .. } => client.send_content(method, &Properties::default(), b"x"),
        _ => client.send(method),
    };
    for (method, needs) in Method::all().into_iter().flat_map(guarded) {
        for lacking in needs {
            let others: Vec<_> = needs.iter().copied().filter(|need| need != lacking).collect();
            grant(&others, "POST acls");
            send(&mut ann, method);
            ann.assert_channel_closed(
                403,
                &["ACCESS_REFUSED", "ann", lacking.rsplit(' ').next().unwrap()],
            );
            grant(&others, "POST acls/remove");
        }
        grant(needs, "POST acls");
        send(&mut ann, method);
        if !matches!(method, Method::Publish { .. }) {
            assert_eq!(ann.try_answer().unwrap().closing(), None, "{method:?}");
        }
        ann.reopen_channel();
        grant(needs, "POST acls/remove");
    }
    assert_says(&node.log(), &["amqp", "read on queue", "a login"]);

    grant(&["read queue /q"], "POST acls");
    ann.consume("q", &[]);
    grant(&["read queue /q"], "POST acls/remove");
    ann.assert_channel_closed(403, &["/q"]);
    api.call("DELETE users/ann", Json::Null).ok();
    ann.assert_closed(320, &["deleted"]);
    only_a_node_vouches_for_a_user_id(&node, admin);
}

fn only_a_node_vouches_for_a_user_id(node: &Node, mut admin: Amqp) {
    let mut kafka = node.client_of("admin");
    let topic = kafka.create(&Topic::named("signed"), 1, &[]);
    admin.declare("signed", &[("x-topic", "signed")]);
    let signed = Properties { user_id: Some(b"admin"), ..Properties::default() };
    admin.publish_with("", "signed", &signed, "pay 1");
    assert_eq!(admin.get("signed", true).unwrap().properties(), signed);
    let mut forged = kafka.records(&topic, 0).remove(0);
    forged.value = Some("pay 9".into());
    kafka.produce(&topic, 0, &Batch::new(vec![forged]));
    let message = wait_for_message(&mut admin, "signed");
    assert_eq!((message.text(), message.properties()), ("pay 9", Properties::default()));
}

#[test]
fn a_certificate_is_a_login() {
    let ca = Authority::new("test CA");
    let options =
        Node::options().closed().tls(&ca.server()).set("tls.client.ca", ca.path().display());
    let node = options.set("max.connections.per.user", 1).start();
    let (tunnel, external) = (
        ca.tunnel(node.amqp(), Some(&ca.client("admin"))),
        Greeting { mechanism: "EXTERNAL", ..Greeting::default() },
    );
    let mut client = Amqp::connect_as(tunnel.address(), &external);
    fill(&mut client, "q", &[], 1);
    client.publish("", "q", "x".repeat(300_000));
    assert_eq!(client.drain("q").concat().len(), 300_001);
    let second = Amqp::silent(tunnel.address()).greet(&external).unwrap().closing().unwrap();
    assert_says(&second.1, &["NOT_ALLOWED", "quota"]);
}
