//! Keeps a node registered with outside name servers, as part of one broker of their cluster.
//!
//! Each node registers over a connection of its own, so a name server forgets it as soon as it dies.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_lite::future::or;
use ringmq_io::ring::{Socket, ZeroCopy};
use ringmq_io::sync::Signal;
use ringmq_io::{Buffer, Core};
use serde_json::{Map, json};

use super::api::routes::{MASTER_ID, broker_id};
use super::codes::Status;
use super::command::Command;
use super::message::checksum;
use super::topics::Listing;
use super::{RocketMq, json};
use crate::config::Endpoint;
use crate::net::peer::look_up;

const DEFAULT_PORT: u16 = 9876;
const REGISTER: i32 = 103;
const UNREGISTER: i32 = 104;
/// As RocketMQ's brokers do. A name server forgets one after two minutes.
const INTERVAL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);
/// Each registration lists all topics, so changes that come together share one.
const PAUSE: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(10);
const STOP_PATIENCE: Duration = Duration::from_secs(1);
/// A response holds the name server's table of ordered topics.
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// What a name server is told.
#[derive(PartialEq)]
struct Entry {
    id: i64,
    address: String,
    topics: Vec<(String, Listing)>,
}

pub struct Registration {
    front: Rc<RocketMq>,
    core: Core,
    is_stopping: Cell<bool>,
    running: Cell<usize>,
    changed: Signal,
}

impl Registration {
    /// For one shard of a node that serves. Without `rocketmq.name.servers` it does nothing.
    pub fn start(front: Rc<RocketMq>, core: Core) -> Rc<Self> {
        let (is_stopping, running, changed) = Default::default();
        let registration = Rc::new(Self { front, core, is_stopping, running, changed });
        let broker = &registration.front.broker;
        for server in broker.settings().rocketmq_name_servers.iter().flatten() {
            let (registration, server) = (registration.clone(), server.or_port(DEFAULT_PORT));
            registration.running.update(|count| count + 1);
            broker.io().spawn(async move {
                registration.serve(&server).await;
                registration.running.update(|count| count - 1);
                registration.changed.notify();
            });
        }
        registration
    }

    /// Unregisters, so that clients' next routes lead elsewhere.
    pub async fn stop(&self) {
        self.is_stopping.set(true);
        self.changed.notify();
        let io = self.core.io();
        io.before(io.now() + STOP_PATIENCE, self.changed.until(|| self.running.get() == 0)).await;
    }

    async fn serve(&self, server: &Endpoint) {
        let mut socket = None;
        let stopped = self.changed.until(|| self.is_stopping.get());
        or(stopped, self.keep_registered(server, &mut socket)).await;
        if let Some((socket, entry)) = socket.zip(self.entry()) {
            // Closing the connection has the same effect, a moment later.
            call(&socket, self.request(UNREGISTER, &entry)).await.ok();
        }
    }

    async fn keep_registered(&self, server: &Endpoint, socket: &mut Option<Socket>) {
        let (broker, io) = (&self.front.broker, self.core.io());
        let (mut told, mut version, mut due, mut last_fault) = (None, 0, io.now(), None);
        loop {
            let layout = broker.metadata().layout();
            let Some(entry) = self.entry() else {
                return tracing::warn!("not registering with {server}: there is no rocketmq.port");
            };
            let is_new = told.as_ref() != Some(&entry);
            if is_new || io.now() >= due {
                // A name server reads the topics only if this has changed.
                version = if is_new { io.unix_millis().max(version + 1) } else { version };
                let registering = self.register(server, socket, &entry, version);
                let outcome = io.before(io.now() + PATIENCE, registering).await;
                let fault = match outcome.unwrap_or(Err(ErrorKind::TimedOut.into())) {
                    Ok(false) => return tracing::info!("{server} is the built-in name server"),
                    Ok(true) => None,
                    Err(error) => Some(error.to_string()),
                };
                socket.take_if(|_| fault.is_some());
                match &fault {
                    Some(why) if fault != last_fault => {
                        tracing::warn!("cannot register with the name server {server}: {why}");
                    }
                    None if told.is_none() || last_fault.is_some() => {
                        tracing::info!("registered with the name server {server}");
                    }
                    _ => {}
                }
                due = io.now() + if fault.is_some() { RETRY } else { INTERVAL };
                (told, last_fault) = (Some(entry), fault);
            }
            io.sleep(PAUSE).await;
            let changed = broker.until_metadata(|metadata| metadata.layout() != layout);
            // A name server that restarts has forgotten everything.
            let hung_up = async {
                while !socket.as_ref().is_some_and(Socket::peer_has_left) {
                    io.sleep(RETRY).await;
                }
                io.now()
            };
            let next = due;
            let changed = async {
                changed.await;
                next
            };
            due = io.before(due, or(hung_up, changed)).await.unwrap_or(due);
        }
    }

    /// The live node with the lowest id is the master, and the others are its slaves.
    fn entry(&self) -> Option<Entry> {
        let (front, metadata) = (&*self.front, self.front.broker.metadata());
        let mut live = front.live_brokers(&metadata);
        let (master, _) = live.clone().min_by_key(|(node, _)| !node.is_open())?;
        let (node, endpoint) = live.find(|(node, _)| node.id == front.broker.node_id())?;
        let id = if node.id == master.id { MASTER_ID } else { broker_id(node.id) };
        let mut topics = front.built_in_topics();
        // Only a master's topics are read.
        let stored = metadata.topics().filter(|topic| id == MASTER_ID && !topic.is_internal());
        topics.extend(stored.map(|topic| (topic.name().to_owned(), Listing::of(topic))));
        Some(Entry { id, address: endpoint.to_string(), topics })
    }

    fn request(&self, code: i32, entry: &Entry) -> Command {
        let settings = self.front.broker.settings();
        Command::request(code)
            .with("clusterName", &settings.rocketmq_cluster_name)
            .with("brokerName", &settings.rocketmq_broker_name)
            .with("brokerId", entry.id)
            .with("brokerAddr", &entry.address)
    }

    /// Gives `false` for a name server of this cluster's own.
    async fn register(
        &self,
        server: &Endpoint,
        kept: &mut Option<Socket>,
        entry: &Entry,
        version: i64,
    ) -> io::Result<bool> {
        let socket = match kept.take().filter(|socket| !socket.peer_has_left()) {
            Some(socket) => socket,
            None => {
                let addresses = look_up(self.core.io(), server).await?;
                if self.is_built_in(server, &addresses) {
                    return Ok(false);
                }
                let host = self.front.broker.settings().host;
                let fits =
                    |it: &SocketAddr| host.is_unspecified() || host.is_ipv4() == it.is_ipv4();
                let unfit = || io::Error::other("it has no address of the same family as --host");
                let address = addresses.into_iter().find(fits).ok_or_else(unfit)?;
                Socket::connect(&self.core, host, address, ZeroCopy::Never).await?
            }
        };
        let socket = kept.insert(socket);
        let describe = |(name, listing): &(String, Listing)| (name.clone(), listing.config(name));
        let body = json::encode(&json!({
            "filterServerList": [],
            "topicConfigSerializeWrapper": {
                "dataVersion": { "counter": 0, "stateVersion": 0, "timestamp": version },
                "topicConfigTable": entry.topics.iter().map(describe).collect::<Map<_, _>>(),
            },
        }));
        let request = self
            .request(REGISTER, entry)
            .with("haServerAddr", &entry.address)
            .with("compressed", false)
            .with("bodyCrc32", checksum(&body));
        let Command { code, remark, .. } = call(socket, request.with_body(body)).await?;
        if code != Status::SUCCESS.0 {
            return Err(io::Error::other(format!("code {code}, {:?}", remark.unwrap_or_default())));
        }
        Ok(true)
    }

    fn is_built_in(&self, server: &Endpoint, addresses: &[SocketAddr]) -> bool {
        let (broker, metadata) = (&self.front.broker, self.front.broker.metadata());
        let host = broker.settings().host;
        metadata.nodes().iter().any(|node| {
            let Some(own) = &broker.endpoints(node).name_server else { return false };
            let is_here = |ip: IpAddr| ip == host || host.is_unspecified() && ip.is_loopback();
            let leads_there =
                |ip| own.host.parse() == Ok(ip) || node.id == broker.node_id() && is_here(ip);
            own.port == server.port
                && (own.host.eq_ignore_ascii_case(&server.host)
                    || addresses.iter().any(|address| leads_there(address.ip())))
        })
    }
}

async fn call(socket: &Socket, request: Command) -> io::Result<Command> {
    let mut head = BytesMut::new();
    request.encode_head(&mut head);
    let mut parts: VecDeque<_> =
        [head.freeze(), request.body].into_iter().filter(|it| !it.is_empty()).collect();
    while !parts.is_empty() {
        socket.send(&mut parts).await?;
    }
    loop {
        let length = receive(socket, 4).await?.get_u32() as usize;
        if !(1..=MAX_RESPONSE_BYTES).contains(&length) {
            return Err(io::Error::other("it does not answer as a RocketMQ name server"));
        }
        let command = Command::decode(&receive(socket, length).await?).map_err(io::Error::other)?;
        if command.is_response() {
            return Ok(command);
        }
    }
}

async fn receive(socket: &Socket, length: usize) -> io::Result<Bytes> {
    let (mut buffer, mut filled) = (Buffer::on_heap(length), 0);
    while filled < length {
        let received;
        (received, buffer) = socket.receive(buffer, filled).await;
        filled += match received? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            received => received,
        };
    }
    Ok(buffer.freeze())
}
