//! What a stranger can send to a node that demands a login.

use std::future::ready;
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures_lite::future::block_on;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ringmq::amqp::wire::TableBuilder;
use ringmq::broker::access::{Login, Mechanism, Origin, Protocol, Scram};
use ringmq::config::Settings;

use super::rig::{self, Setup};
use super::{Seeds, amqp, halves, http, joined, kafka, rocketmq};

static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::default);

/// Both messages of a client. No such exchange logs anybody in.
pub fn scram(input: &[u8]) -> bool {
    let (first, last) = halves(input);
    let login = Login {
        security: Arc::default(),
        settings: &SETTINGS,
        origin: Origin::new(Ipv4Addr::LOCALHOST.into(), Protocol::Kafka),
        sleep: |_| {
            std::thread::yield_now();
            ready(())
        },
    };
    let Some((exchange, _)) = Scram::begin(&login.security, Mechanism::Sha256, first) else {
        return false;
    };
    assert!(block_on(exchange.finish(&login, last)).is_err());
    true
}

pub fn scram_exchanges() -> Seeds {
    vec![joined(["n,a=a=2Cb,n=a=2Cb,r=nonce,x=1", "c=biws,r=nonce,p=cHJvb2Y="])]
}

/// The first byte picks the protocol.
pub fn login(input: &[u8]) -> bool {
    let input = input.to_vec();
    rig::run(async move |rig| {
        let Some((protocol, input)) = input.split_first() else { return false };
        let cluster = rig.cluster(Setup::Closed);
        match protocol % 4 {
            0 => kafka::converse(rig, &cluster, input).await,
            1 => rocketmq::converse(rig, &cluster, input).await,
            2 => amqp::converse(rig, &cluster, input).await,
            _ => http::ask(&cluster, input),
        }
    })
}

pub fn logins() -> Seeds {
    let handshake = |version, mechanism: &'static str| {
        kafka::encode(version, SaslHandshakeRequest::default().with_mechanism(mechanism.into()))
    };
    let token = |token: &'static [u8]| {
        kafka::encode(1, SaslAuthenticateRequest::default().with_auth_bytes(Bytes::from(token)))
    };
    let plain = b"\0admin\0a-password";
    let signed = "105&topic=t&AccessKey=admin&Signature=AAAAAAAAAAAAAAAAAAAAAAAAAAA=&__ZONE_NAME=z";
    let mut fields = TableBuilder::default();
    fields.text("LOGIN", "admin").text("PASSWORD", "a-password");
    let basic = "GET /api/v1/topics\nAuthorization: Basic YWRtaW46YS1wYXNzd29yZA==";
    let session = "POST /api/v1/session\nHost: localhost:1\nCookie: a=b; ringmq-1=token";
    let seeds = [
        (0, joined([handshake(1, "PLAIN"), token(plain)])),
        (0, joined([&handshake(0, "SCRAM-SHA-512")[..], b"n,,n=admin,r=a", b"c=biws,r=a,p=AA=="])),
        (1, joined(["105&topic=t", signed])),
        (2, joined(amqp::opening("PLAIN", plain))),
        (2, joined(amqp::opening("AMQPLAIN", fields.table().bytes()))),
        (3, basic.into()),
        (3, joined([session, r#"{"user":"admin","password":"a-password"}"#])),
    ];
    seeds.map(|(protocol, seed)| [vec![protocol], seed].concat()).into()
}
