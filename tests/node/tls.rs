//! TLS on the listeners for clients.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use rustix::process::Signal;
use rustls::version::{TLS12, TLS13};

use crate::support::node::Options;
use crate::support::requests::versions_request;
use crate::support::rocketmq::{Command, Message, Remoting};
use crate::support::shell::{Ended, Running};
use crate::support::tls::{Authority, Pair, Tunnel, exchange, secure};
use crate::support::wire::{encode_request, frame};
use crate::support::{Batch, Client, Node, PATIENCE, Stop, assert_says, seeded, wait_for};

const HEALTH: &[u8] = b"GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";

fn options() -> Options {
    Node::options().set("shards", 2)
}

fn command(words: String) -> Ended {
    Running::start(&words).finish(b"")
}

/// Asks for the API versions, and says whether they came.
fn is_served(mut stream: impl Read + Write) -> bool {
    let request = frame(&encode_request(0, &versions_request()));
    let mut length = [0; 4];
    stream.write_all(&request).and_then(|()| stream.read_exact(&mut length)).is_ok()
        && stream.read_exact(&mut vec![0; u32::from_be_bytes(length) as usize]).is_ok()
}

fn plaintext(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn is_healthy(stream: impl Read + Write) -> bool {
    exchange(stream, HEALTH).is_ok_and(|answer| answer.starts_with(b"HTTP/1.1 200"))
}

/// Pipelines batches of many sizes, around those of a record and of a wide buffer, and reads them back.
fn round_trip(client: &mut Client, random: &mut fastrand::Rng) {
    let topic = client.new_topic(1);
    let sizes = [1, 4_000, 8_100, 16_300, 16_384, 40_000, 262_000, 900_000];
    let mut sizes: Vec<_> =
        sizes.repeat(2).into_iter().map(|size| size + random.usize(..100)).collect();
    random.shuffle(&mut sizes);
    let values =
        sizes.into_iter().map(|size| format!("{:x}", random.u64(..)).repeat(size / 16 + 1));
    let (values, mut bytes): (Vec<String>, _) = (values.collect(), Vec::new());
    let request = |value| topic.produce_request([(0, Batch::of([value]).encode())]);
    let pending: Vec<_> =
        values.iter().map(|it| client.queue(&mut bytes, 9, &request(it))).collect();
    client.send_bytes(&bytes);
    pending.into_iter().for_each(|pending| drop(client.receive(pending)));
    assert!(client.values(&topic, 0) == values, "the records came back changed");
}

#[test]
fn every_listener_speaks_tls_and_names_a_plaintext_client() {
    let (ca, mut random) = (Authority::new("CA"), seeded());
    let external = options().set("kafka.external.tls", "off");
    let mut node = external.tls(&ca.server()).stopped();
    let external = node.reserve("kafka.external.port", std::net::Ipv4Addr::LOCALHOST);
    node.start_again();

    for version in [&TLS13, &TLS12] {
        let tunnel = Tunnel::open(node.kafka(), ca.config(None, &[version]));
        round_trip(&mut Client::connect(tunnel.address()), &mut random);
    }
    let [names, broker] = [node.namesrv(), node.rocketmq()].map(|port| ca.tunnel(port, None));
    let (mut remoting, body) = (Remoting::connect(broker.address()), "b".repeat(300_000));
    remoting.call(Command::update_topic("secret", 1)).ok();
    remoting.send("secret", 0, &Message::new(&body));
    assert!(remoting.texts("secret", 0) == [body]);
    Remoting::connect(names.address()).call(Command::route("secret")).ok();
    assert!(is_healthy(ca.connect(node.http(), None).unwrap()));

    // Either side may change its keys, and a clean end is answered with one.
    let mut stream = ca.connect(node.kafka(), None).unwrap();
    for _ in 0..3 {
        stream.conn.refresh_traffic_keys().unwrap();
        assert!(is_served(&mut stream));
    }
    stream.conn.send_close_notify();
    stream.flush().unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);

    assert!(is_served(plaintext(external)));
    assert!(ca.connect(external, None).is_err());
    node.wait_for_log("it seems to speak TLS, which is off on this port");
    for (address, key) in [(node.kafka(), "kafka.tls"), (node.rocketmq(), "rocketmq.tls")] {
        assert!(!is_served(plaintext(address)));
        node.wait_for_log(&format!("({key}): it speaks plaintext"));
    }
    let (http, ca) = (node.http(), ca.path());
    command(format!("topic list --broker {http}")).assert_fails(&["only TLS", "https://"]);
    node.wait_for_log("(http.tls): it speaks plaintext");
    command(format!("topic list --broker https://{http}"))
        .assert_fails(&["trusted CA", "--tls-ca"]);
    let listed = command(format!("topic list --broker {http} --tls-ca {}", ca.display()));
    assert_says(&listed.text(), &["secret"]);
}

#[test]
fn mutual_tls_admits_only_the_clients_of_its_authority() {
    let (ca, other) = (Authority::new("CA"), Authority::new("other CA"));
    let options = options().tls(&ca.server()).set("tls.client.ca", ca.path().display());
    let node = options.set("rocketmq.tls", "optional").start();
    let (alice, stranger) = (ca.client("alice"), other.client("alice"));
    let lapsed = ca.issue("bob", &[], |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1));

    assert!(is_served(ca.connect(node.kafka(), Some(&alice)).unwrap()));
    assert!(is_healthy(ca.connect(node.http(), Some(&alice)).unwrap()));
    for (own, cause) in [
        (None, "it has no certificate"),
        (Some(&stranger), "its certificate is not signed by a trusted CA"),
        (Some(&lapsed), "its certificate is refused: certificate expired"),
    ] {
        assert!(!ca.connect(node.kafka(), own).is_ok_and(is_served));
        node.wait_for_log(&format!("(kafka.tls): {cause}"));
        assert!(!ca.connect(node.http(), own).is_ok_and(is_healthy));
        node.wait_for_log(&format!("(http.tls): {cause}"));
    }
    for (own, is_admitted) in [(None, true), (Some(&alice), true), (Some(&stranger), false)] {
        let tunnel = ca.tunnel(node.rocketmq(), own);
        let answer = Remoting::connect(tunnel.address()).try_call(Command::route("any"));
        assert_eq!(answer.is_some(), is_admitted);
    }

    let list = format!("topic list --broker {} --tls-ca {}", node.http(), ca.path().display());
    command(list.clone()).assert_fails(&["demands a client certificate", "--tls-cert"]);
    let (cert, key) = (alice.cert.display(), alice.key.display());
    command(format!("{list} --tls-cert {cert} --tls-key {key}")).text();
    command(format!("{list} --tls-cert {}", alice.bundle().display())).text();
    let alias = format!("--tls-ca {} --tls-cert {cert} --tls-key {key}", ca.path().display());
    command(format!("{alias} topic list --broker {}", node.http())).text();
    command(format!("{alias} settings")).assert_fails(&["--tls-ca is for commands that talk"]);
}

#[test]
fn a_bad_certificate_is_named_at_the_start() {
    let ca = Authority::new("CA");
    let (good, year) = (ca.server(), |year| rcgen::date_time_ymd(year, 1, 2));
    let expired = ca.issue("old", &["localhost"], |params| params.not_after = year(2020));
    let early = ca.issue("new", &["localhost"], |params| params.not_before = year(3000));
    let pair =
        |cert: &Path, key: &Path| options().tls(&Pair { cert: cert.into(), key: key.into() });
    let peer = |authority: &Authority, pair| options().peer_tls(&authority.path(), &pair);
    let only_server = ca.issue("node", &["ringmq-node"], |params| {
        params.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
    });
    for (options, parts) in [
        (options().tls(&expired), ["tls.cert", "has expired", "2020-01-02"]),
        (options().tls(&early), ["tls.cert", "is not valid yet", "3000-01-02"]),
        (pair(&good.cert, &early.key), ["tls.key", "does not match", "tls.cert"]),
        (pair(&good.key, &good.key), ["tls.cert", "holds no certificate", "PEM"]),
        (pair(&good.cert, &good.cert), ["tls.key", "holds no private key", "PEM"]),
        (pair("missing.pem".as_ref(), &good.key), ["tls.cert", "missing.pem", "cannot be read"]),
        (options().tls(&good).unset("tls.key"), ["tls.cert", "tls.key", "set both"]),
        (options().set("http.tls", "on"), ["http.tls", "needs", "tls.cert"]),
        (options().tls(&good).set("kafka.tls", "mutual"), ["kafka.tls", "needs", "tls.client.ca"]),
        (peer(&ca, ca.client("alice")), ["peer.tls.cert", "does not cover", "ringmq-node"]),
        (peer(&Authority::new("other"), ca.node()), ["peer.tls.cert", "signed by", "peer.tls.ca"]),
        (peer(&ca, only_server), ["peer.tls.cert", "would be refused", "clientAuth"]),
    ] {
        let refusal = options.stopped().try_start().expect_err(parts[1]);
        assert_eq!(refusal.status.code(), Some(1));
        assert_says(&refusal.log, &parts);
    }
    // Clients need not check names, so this one is only a warning.
    let node = options().tls(&good).flag("--advertise", "mq.example").start();
    assert_says(&node.log(), &["tls.cert", "does not cover the advertised name mq.example"]);
}

#[test]
fn certificates_are_replaced_while_connections_stay() {
    let ca = Authority::new("CA");
    let [served, second, third] = [(); 3].map(|()| ca.server());
    let first = served.der();
    let mut node = options().tls(&served).set("tls.reload.interval.ms", "off").start();
    let shows = |node: &Node, wanted| {
        [node.kafka(), node.kafka(), node.rocketmq(), node.http()].into_iter().all(|address| {
            ca.connect(address, None).unwrap().conn.peer_certificates().unwrap()[0] == wanted
        })
    };
    let mut old = ca.connect(node.kafka(), None).unwrap();

    fs::copy(&second.cert, &served.cert).unwrap();
    node.signal(Signal::HUP);
    node.wait_for_log("keeping the old certificates: tls.key");
    assert!(shows(&node, first));

    fs::copy(&second.key, &served.key).unwrap();
    node.signal(Signal::HUP);
    node.wait_for_log("reloaded the certificates");
    assert!(shows(&node, second.der()));
    assert!(is_served(&mut old));

    node.reconfigure(|options| options.set("tls.reload.interval.ms", "20ms"));
    node.restart(Stop::Terminate);
    fs::copy(&third.cert, &served.cert).and(fs::copy(&third.key, &served.key)).unwrap();
    wait_for("the new certificate", || shows(&node, third.der()).then_some(()));
}

#[test]
fn the_command_line_trusts_a_self_signed_certificate_that_it_is_given() {
    let (ca, other) = (Authority::new("CA"), Authority::new("other CA"));
    // Marked as a CA's, as `openssl req -x509` does.
    let own = ca.issue("mq", &["127.0.0.1"], |params| {
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    });
    let node = options().tls(&own).start();
    let list = |host: &str, trusted: &Path| {
        let port = node.http().port();
        command(format!("topic list --broker {host}:{port} --tls-ca {}", trusted.display()))
    };
    list("127.0.0.1", &own.cert).text();
    list("localhost", &own.cert).assert_fails(&["not valid for name \"localhost\""]);
    list("127.0.0.1", &other.server().cert).assert_fails(&["its certificate"]);
}

#[test]
fn sighup_does_not_end_a_node_without_tls() {
    let node = options().start();
    node.signal(Signal::HUP);
    node.wait_for_log("SIGHUP reloads certificates");
    assert!(is_served(plaintext(node.kafka())));
}

#[test]
fn slow_and_broken_connections_are_closed_and_hold_nobody_up() {
    let (ca, mut random) = (Authority::new("CA"), seeded());
    // So little memory that the unfinished records below take every wide buffer.
    let options = options().flag("--memory", "64MiB").set("shards", 1).tls(&ca.server());
    let mut node = options.start();
    let unfinished = |node: &Node| {
        let mut stream = ca.connect(node.kafka(), None).unwrap();
        assert!(is_served(&mut stream));
        stream.sock.write_all(&[0x17, 3, 3, 0x40, 0, 1, 2, 3]).unwrap();
        stream.sock
    };
    let held: Vec<_> = (0..16).map(|_| unfinished(&node)).collect();
    let tunnel = ca.tunnel(node.kafka(), None);
    round_trip(&mut Client::connect(tunnel.address()), &mut random);
    drop(held);

    let noise: Vec<u8> = (0..2000).map(|_| random.u8(..)).collect();
    let endless_hello = [&[0x16, 3, 1, 0x40, 0, 1, 0, 0xff, 0xff][..], &[0; 0x3ffc]].concat();
    let more_of_it = [&[0x16, 3, 1, 0x40, 0][..], &[0; 0x4000]].concat();
    let is_closed = |stream, bytes: &[u8]| {
        !exchange(stream, bytes).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    assert!(is_closed(plaintext(node.kafka()), &[&[0x16, 3, 1, 7, 0xd0], &noise[..]].concat()));
    assert!(is_closed(plaintext(node.kafka()), &[endless_hello, more_of_it].concat()));
    node.wait_for_log("excess record size");
    let config = ca.config(None, &[&TLS13]);
    let forged = secure(plaintext(node.kafka()), config, node.kafka().ip().into()).unwrap().sock;
    assert!(is_closed(forged, &[&[0x17, 3, 3, 7, 0xd0], &noise[..]].concat()));

    node.reconfigure(|options| options.set("connections.max.stall.ms", "300ms"));
    node.restart(Stop::Terminate);
    assert!(is_closed(unfinished(&node), &[]));
    node.wait_for_log("its request stopped arriving");

    node.reconfigure(|options| options.set("tls.handshake.timeout.ms", "50ms"));
    node.restart(Stop::Terminate);
    for (address, key) in [(node.kafka(), "kafka.tls"), (node.http(), "http.tls")] {
        assert!(is_closed(plaintext(address), &[0x16, 3, 1]));
        node.wait_for_log(&format!("({key}): it did not finish its TLS handshake in time"));
    }
}
