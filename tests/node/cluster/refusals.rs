//! Nodes and bytes that do not belong are refused by name, and harm nothing.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::support::node::Options;
use crate::support::{Batch, Cluster, Node, PATIENCE, Stop, assert_says, seeded};

/// A node that has not run yet, and its peer address.
fn stranger(options: Options) -> (Node, String) {
    let host = Cluster::host(9);
    let mut node = options.flag("--host", host).stopped();
    let peer = node.reserve("peer.port", host).to_string();
    (node, peer)
}

#[track_caller]
fn assert_refused(mut node: Node, parts: &[&str]) {
    let refusal = node.try_start().expect_err("the node started");
    assert_eq!(refusal.status.code(), Some(1));
    assert_says(&refusal.log, parts);
}

fn send_garbage(cluster: &Cluster) {
    let mut random = seeded();
    let noise: Vec<u8> = (0..4096).map(|_| random.u8(..)).collect();
    let preface = b"RingMQ\r\n\0\0\0\0\0\0\0\0".as_slice();
    let framed = |body: &[u8]| {
        let header = [body.len() as u32, ringmq_record::crc32c(body)].map(u32::to_le_bytes);
        [preface, &header.concat(), body].concat()
    };
    for garbage in [
        noise.clone(),
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        [preface, &[0xff; 8]].concat(),
        framed(&[]),
        framed(&[&[1, 0, 1, 0], &noise[..]].concat()),
    ] {
        for id in cluster.ids() {
            let mut stream = TcpStream::connect(cluster.peer(id)).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream.write_all(&garbage).unwrap();
            let ending = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
            assert_ne!(ending, Err(std::io::ErrorKind::WouldBlock), "the node did not hang up");
        }
    }
    for id in cluster.ids() {
        cluster[id].wait_for_log("is not RingMQ's peer protocol");
    }
}

#[test]
fn strangers_are_refused_by_name_and_change_nothing() {
    // With a long timeout, a busy machine cannot cause the elections that would fail this test.
    let mut cluster =
        Cluster::stopped(3, Cluster::options().set("peer.timeout.ms", "5s")).started();
    let joining = Cluster::options().flag("--peers", cluster.peers());
    let topic = cluster.new_topic(3, 3, &[]);
    cluster.produce(&topic, 0, &Batch::of(["before"]));
    let (mut twin, _) = stranger(joining.clone());
    cluster.stop(2, Stop::Terminate);
    let copy = Command::new("cp").arg("-r").args([cluster[2].data_dir(), twin.data_dir()]).status();
    assert!(copy.unwrap().success());
    cluster.start_all();
    let (layout, cluster_id) =
        (cluster.wait_for_preferred_leaders(), cluster.metadata(1).cluster_id);

    send_garbage(&cluster);
    let second = cluster.peer(2).to_string();
    assert_refused(
        stranger(joining.clone().flag("--node-id", 2)).0,
        &["duplicate node id", &second],
    );
    let too_new = joining.clone().set("pretend.versions", "2-3");
    assert_refused(stranger(too_new).0, &["incompatible", "2-3"]);

    let (mut founder, own) = stranger(Cluster::options());
    founder.reconfigure(|options| options.flag("--peers", format!("{own},{second}")));
    assert_refused(founder, &["--peers lists differ", cluster.peers(), &own]);

    let (mut foreigner, _) = stranger(Cluster::options());
    foreigner.start_again();
    let foreign = foreigner.client().new_topic(1);
    foreigner.client().produce(&foreign, 0, &Batch::of(["foreign"]));
    foreigner.reconfigure(|_| joining.clone().flag("--host", Cluster::host(9)).set("peer.port", 0));
    foreigner.restart(Stop::Terminate);
    for node in [&foreigner, &cluster[1]] {
        node.wait_for_log("belong to different clusters");
    }
    assert_eq!(foreigner.client().values(&foreign, 0), ["foreign"]);

    twin.launch();
    assert_eq!(twin.wait_for_exit().code(), Some(1));
    assert_says(&twin.log(), &["duplicate node id", &second]);

    assert_eq!(cluster.settle(), layout);
    assert_eq!(cluster.metadata(2).cluster_id, cluster_id);
    cluster.produce(&topic, 0, &Batch::of(["after"]));
    cluster.wait_for_copy(2, &topic, &["before", "after"]);
}

#[test]
fn founders_with_different_lists_found_nothing_until_one_is_corrected() {
    let mut cluster = Cluster::stopped(2, Cluster::options());
    // Each is first on its own list, so each would found a cluster.
    let reversed = format!("{},{}", cluster.peer(2), cluster.peer(1));
    cluster[2].reconfigure(|options| options.flag("--peers", &reversed));
    for id in [1, 2] {
        cluster[id].launch();
    }
    for id in [1, 2] {
        cluster[id].wait_for_log("--peers lists differ");
        assert_says(&cluster[id].log(), &[cluster.peers(), &reversed]);
    }
    cluster.stop(2, Stop::Terminate);
    cluster.relist(2);
    cluster.start_all();
    cluster[1].await_ready().unwrap();
    cluster.settle();
    assert_eq!(cluster.metadata(1).cluster_id, cluster.metadata(2).cluster_id);
}
