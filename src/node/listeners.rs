//! Binds a node's ports, and says where each is reached.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use super::StartError;
use crate::cluster::Endpoints;
use crate::config::{Endpoint, HostAndPort, Settings, Source};

/// The kernel lowers this to `net.core.somaxconn`.
const LISTEN_BACKLOG: i32 = 16 << 10;
const BIND_PATIENCE: Duration = Duration::from_secs(1);
const OPTIONAL_PATIENCE: Duration = Duration::from_millis(200);

pub(super) struct Listeners {
    pub kafka: Option<TcpListener>,
    pub external_kafka: Option<TcpListener>,
    pub name_server: Option<TcpListener>,
    pub rocketmq: Option<TcpListener>,
    pub amqp: Option<TcpListener>,
    pub http: Option<TcpListener>,
    pub peer: Option<TcpListener>,
}

impl Listeners {
    pub fn bind(settings: &Settings) -> Result<Self, StartError> {
        let listen = |key, port| listen(settings, key, port, BIND_PATIENCE);
        let (kafka, http) =
            (listen("kafka.port", settings.kafka_port)?, listen("http.port", settings.http_port)?);
        let external_kafka = listen("kafka.external.port", settings.kafka_external_port)?;
        // A second node on this host need not fail over ports that nobody has asked for.
        let optional = |key, port| match settings.sources.of(key) {
            Source::Default => Ok(self::listen(settings, key, port, OPTIONAL_PATIENCE)
                .unwrap_or_else(|error| {
                    tracing::warn!("going without {key}: {error}");
                    None
                })),
            _ => listen(key, port),
        };
        let peer = match settings.peers {
            None if settings.exposes_peer_port() => {
                tracing::warn!(
                    "going without peer.port, so no other node can reach this one: beyond loopback \
                     it needs peer.tls.ca, or peer.auth=off"
                );
                None
            }
            None => optional("peer.port", settings.peer_port)?,
            Some(_) => listen("peer.port", settings.peer_port)?,
        };
        let name_server = optional("rocketmq.namesrv.port", settings.rocketmq_namesrv_port)?;
        let rocketmq = optional("rocketmq.port", settings.rocketmq_port)?;
        let amqp = optional("amqp.port", settings.amqp_port)?;
        Ok(Self { kafka, external_kafka, name_server, rocketmq, amqp, http, peer })
    }

    pub fn endpoints(&self, settings: &Settings) -> Endpoints {
        let endpoint = |listener: &Option<TcpListener>, advertised: &Option<HostAndPort>| {
            let port = listener.as_ref()?.local_addr().ok()?.port();
            let usual = || Endpoint { host: settings.advertised_host(), port };
            Some(advertised.as_ref().map_or_else(usual, |advertised| advertised.or_port(port)))
        };
        let mut peer = endpoint(&self.peer, &settings.peer_advertise);
        // The name that clients are given may lead to a proxy, or nowhere from here.
        if let Some(peer) = peer
            .as_mut()
            .filter(|_| settings.peer_advertise.is_none() && !settings.host.is_unspecified())
        {
            peer.host = settings.host.to_string();
        }
        Endpoints {
            peer,
            kafka: endpoint(&self.kafka, &None),
            external_kafka: endpoint(&self.external_kafka, &settings.kafka_external_advertise),
            name_server: endpoint(&self.name_server, &None),
            rocketmq: endpoint(&self.rocketmq, &None),
            amqp: endpoint(&self.amqp, &None),
            http: endpoint(&self.http, &None),
        }
    }

    /// For the ready line.
    pub fn describe(&self) -> String {
        let show = |name, listener: &Option<TcpListener>| {
            let address = listener.as_ref().and_then(|listener| listener.local_addr().ok());
            address.map_or(format!("{name}=off"), |address| format!("{name}={address}"))
        };
        let mut parts = vec![
            show("kafka", &self.kafka),
            show("namesrv", &self.name_server),
            show("rocketmq", &self.rocketmq),
            show("amqp", &self.amqp),
            show("http", &self.http),
            show("peer", &self.peer),
        ];
        parts.extend(self.external_kafka.is_some().then(|| show("external", &self.external_kafka)));
        parts.join(" ")
    }
}

fn listen(
    settings: &Settings,
    key: &'static str,
    port: Option<u16>,
    patience: Duration,
) -> Result<Option<TcpListener>, StartError> {
    let Some(port) = port else { return Ok(None) };
    let address = SocketAddr::new(settings.host, port);
    let bind = || {
        let listener = bind_patiently(address, patience)?;
        rustix::net::listen(&listener, LISTEN_BACKLOG)?;
        Ok(Some(listener))
    };
    bind().map_err(|source| StartError::listening(key, address, source))
}

/// The kernel takes a ring down after its process has ended, and the ring holds the listener. So
/// a node that is restarted at once can find its own port still in use.
fn bind_patiently(address: SocketAddr, patience: Duration) -> io::Result<TcpListener> {
    let started = Instant::now();
    loop {
        match TcpListener::bind(address) {
            Err(error)
                if error.kind() == io::ErrorKind::AddrInUse && started.elapsed() < patience =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            bound => return bound,
        }
    }
}
