//! What nodes send each other. The seeds are what three of them did send.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use ringmq::net::peer::tcp::Tcp;
use ringmq::net::peer::{Dialer, Greeting, Purpose};
use ringmq_io::ring::{Listener, ZeroCopy};
use ringmq_log::format::archive::Stored;
use ringmq_record::crc32c;

use super::rig::{self, Client, Cluster, Plug, Setup, Traffic, endpoint};
use super::{Seeds, VERBATIM, framed, http, joined, panics};

/// In simulated time, for an input's consequences.
const WAIT: Duration = Duration::from_millis(20);

/// One frame of each length, and for calls of each service.
static TAPPED: LazyLock<Vec<(Traffic, Bytes)>> = LazyLock::new(|| {
    rig::run(async |rig| {
        let cluster = Cluster::found(Setup::Three, &rig.pool);
        http::requests().iter().for_each(|request| _ = http::ask(&cluster, request));
        let kind = |(traffic, frame): &(Traffic, Bytes)| match traffic {
            Traffic::Greeting => (0, 0, frame.len()),
            Traffic::Call => (1, frame[0], frame.len()),
            Traffic::Replication { .. } => (2, 0, frame.len() / 32),
        };
        let tapped = cluster.wire.tapped.take().into_iter().rev();
        tapped.map(|it| (kind(&it), it)).collect::<BTreeMap<_, _>>().into_values().collect()
    })
});

fn tapped(wanted: Traffic) -> impl Iterator<Item = Vec<u8>> {
    TAPPED.iter().filter(move |(traffic, _)| *traffic == wanted).map(|(_, frame)| frame.to_vec())
}

thread_local! {
    /// A peer port of the rig's, and the frames that have come through it.
    static PORT: OnceCell<(SocketAddr, Rc<Cell<usize>>)> = const { OnceCell::new() };
}

/// The preface and the frames of a TCP link.
pub fn stream(input: &[u8]) -> bool {
    let parts = framed(input, |frame| {
        [&(frame.len() as u32).to_le_bytes(), &crc32c(frame).to_le_bytes(), frame].concat()
    });
    rig::run(async move |rig| {
        let open = || {
            let peers = rig.cluster(Setup::Alone).nodes[0].peers.clone();
            let (core, tls, host) = (rig.core.clone(), rig.tls.clone(), Ipv4Addr::LOCALHOST.into());
            let tcp = Tcp { core, host, zero_copy: ZeroCopy::Never, tls };
            let ((listener, address), count) = (rig::listen(), Rc::new(Cell::new(0)));
            let shared = Rc::new((tcp.clone(), peers.clone(), count.clone()));
            let hand_over = move |stream, _| {
                let io = shared.0.core.io();
                let (tcp, peers, count) = (*shared).clone();
                io.spawn(async move {
                    let Some(link) = tcp.adopt(stream, &peers).await else { return };
                    while link.receive(1 << 16).await.is_ok() {
                        count.set(count.get() + 1);
                    }
                });
            };
            let listener = Listener::new(&rig.core, listener);
            rig.core.io().spawn(tcp.accept_forever(listener, peers, hand_over));
            (address, count)
        };
        let (address, count) = PORT.with(|port| port.get_or_init(open).clone());
        let (mut client, before) = (Client::connect(address), count.get());
        for part in parts.iter().map(Vec::as_slice).chain([&[][..]; 6]) {
            client.send(part);
            rig.turn().await;
        }
        count.get() > before
    })
}

pub fn streams() -> Seeds {
    let preface = [&[VERBATIM][..], b"RingMQ\r\n", &[0; 8]].concat();
    vec![joined([preface, b"one".to_vec(), vec![0; 17 << 10]])]
}

/// The first frame of a link.
pub fn greeting(frame: &[u8]) -> bool {
    let is_readable = <(Greeting, Purpose)>::decode(frame.get(4..).unwrap_or_default()).is_ok();
    let frame = Bytes::copy_from_slice(frame);
    rig::run(async move |rig| {
        let cluster = rig.cluster(Setup::Three);
        let dialling = Plug(cluster.wire.clone(), 0).dial(&endpoint(1), None);
        let greeting = async move {
            let link = dialling.await?;
            link.send(vec![frame]).await?;
            link.receive(usize::MAX).await
        };
        cluster.run(WAIT, greeting).is_some_and(|answer| answer.is_ok()) && is_readable
    })
}

pub fn greetings() -> Seeds {
    tapped(Traffic::Greeting).collect()
}

/// An errand, or a request to the controller. It is run too.
pub fn call(frame: &[u8]) -> bool {
    let frame = Bytes::copy_from_slice(frame);
    rig::run(async move |rig| {
        let cluster = rig.cluster(Setup::Three);
        let caller = cluster.nodes[0].clone();
        let calling = async move {
            let deadline = caller.broker.io().now() + WAIT;
            let answer = caller.peers.call(&endpoint(1), vec![frame], deadline).await;
            answer.is_ok() || caller.broker.io().now() >= deadline
        };
        let is_taken = cluster.run(2 * WAIT, calling) == Some(true);
        cluster.run_for(Duration::ZERO);
        is_taken
    })
}

pub fn calls() -> Seeds {
    // Zeros are a value of nearly every archived type, which finds the services that were not used.
    let blanks = (0..=127).map(|service| [&[service][..], &[0; 160]].concat());
    let is_served = |blank: &Vec<u8>| panics::catch(|| call(blank)).unwrap_or(true);
    let mut calls: Seeds = tapped(Traffic::Call).collect();
    calls.extend(blanks.filter(is_served));
    calls
}

/// The sender, the receiver, and a frame of Raft's messages.
pub fn replication(input: &[u8]) -> bool {
    let Some((nodes, frame)) = input.split_first_chunk::<2>() else { return false };
    let ([from, to], frame) = (nodes.map(|it| usize::from(it) % 3), Bytes::copy_from_slice(frame));
    rig::run(async move |rig| {
        let cluster = rig.cluster(Setup::Three);
        let site = cluster.nodes[from].store.log().identity().site;
        let is_taken = from != to && cluster.nodes[to].store.receive(site, &frame).is_ok();
        cluster.run_for(WAIT / 10);
        is_taken
    })
}

pub fn replications() -> Seeds {
    let addressed = |(traffic, frame): &(Traffic, Bytes)| match *traffic {
        Traffic::Replication { from, to } => Some([&[from as u8, to as u8][..], frame].concat()),
        _ => None,
    };
    TAPPED.iter().filter_map(addressed).collect()
}
