//! Mutual TLS between nodes.

use std::io::Write;
use std::net::TcpStream;

use rustls::version::TLS13;

use crate::support::shell::Running;
use crate::support::tls::{Authority, Pair, exchange, secure};
use crate::support::{Batch, Cluster, PATIENCE, wait_for};

/// Opens a link as a node does, and sends a frame that any link answers, if only to refuse it.
fn is_answered(cluster: &Cluster, ca: &Authority, own: Option<&Pair>) -> bool {
    let mut socket = TcpStream::connect(cluster.peer(1)).unwrap();
    socket.write_all(b"RingMQs\n\0\0\0\0\0\0\0\0").unwrap();
    let empty_frame = [0, ringmq_record::crc32c(&[])].map(u32::to_le_bytes).concat();
    secure(socket, ca.config(own, &[&TLS13]), "ringmq-node".try_into().unwrap())
        .and_then(|stream| exchange(stream, &empty_frame))
        .is_ok_and(|answer| !answer.is_empty())
}

#[test]
fn only_nodes_speak_on_the_peer_port() {
    let (ca, other) = (Authority::new("CA"), Authority::new("other CA"));
    let options = Cluster::options().peer_tls(&ca.path(), &ca.node());
    let mut cluster = Cluster::stopped(3, options).started();
    let topic = cluster.new_topic(1, 3, &[]);
    let values = ["small".to_owned(), "large".repeat(150_000)];
    for value in &values {
        cluster.produce(&topic, 0, &Batch::of([value]));
    }

    wait_for("an answer", || is_answered(&cluster, &ca, Some(&ca.node())).then_some(()));
    for (own, cause) in [
        (None, "it has no certificate"),
        (Some(ca.client("ringmq-node")), "certificate not valid for name \"ringmq-node\""),
        (Some(other.node()), "its certificate is not signed by a trusted CA"),
    ] {
        assert!(!is_answered(&cluster, &ca, own.as_ref()));
        cluster[1].wait_for_log(cause);
    }
    let mut plain = TcpStream::connect(cluster.peer(1)).unwrap();
    plain.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(exchange(&mut plain, b"RingMQ\r\n\0\0\0\0\0\0\0\0").unwrap(), b"");
    cluster[1].wait_for_log("it speaks plaintext, and this node has peer.tls.ca");

    let foreigner = cluster.add_stopped();
    cluster[foreigner].reconfigure(|options| options.peer_tls(&other.path(), &other.node()));
    cluster[foreigner].launch();
    cluster[foreigner].wait_for_log("its certificate is not signed by a trusted CA");
    drop(cluster.take(foreigner));

    let leader = cluster.leader(&topic, 0);
    cluster[leader].kill();
    assert!(cluster.values(&topic, 0) == values, "the records came back changed");
}

#[test]
fn a_peer_port_beyond_loopback_needs_tls_or_consent() {
    // With --check nothing listens.
    let check = |flags: &str| {
        let words = format!("serve --check --host 0.0.0.0 --advertise mq --set auth=off {flags}");
        Running::start(&words).finish(b"")
    };
    for wants_port in ["--peers mq,other", "--set peer.port=9645"] {
        check(wants_port).assert_fails(&["peer port", "peer.tls.ca", "peer.auth=off"]);
        check(&format!("{wants_port} --set peer.auth=off")).text();
        check(&format!("{wants_port} --set peer.tls.ca=a --set tls.cert=b --set tls.key=c")).text();
    }
    // A lone node goes without the port.
    check("").text();
}
