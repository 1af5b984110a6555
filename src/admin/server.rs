//! The listener's thread, and the bounds on its connections.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{io, net, thread};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::{runtime, task, time};

use super::caller::Peer;
use super::gateway::JOB_TIME;
use super::request::{BODY_TIME, Service};
use super::tls::Handshakes;
use super::{NodeView, dispatch};
use crate::config::Settings;
use crate::net::tls::{Certificates, name_in};

/// The pause after a failed accept, which would otherwise spin while descriptors are short.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// One more closes another, so that idle sockets cannot lock out a health check.
    pub connections: usize,
    /// For a request's line and headers. It also bounds a connection's buffers.
    pub head_bytes: usize,
    /// To send a request's line and headers, counted from the previous response.
    pub head_time: Duration,
    /// After this a connection has `last_request_time`, which ends a client that never reads.
    pub lifetime: Duration,
    pub last_request_time: Duration,
}

pub(super) const LIMITS: Limits = Limits {
    connections: 64,
    head_bytes: 16 * 1024,
    head_time: Duration::from_secs(10),
    lifetime: Duration::from_secs(60),
    last_request_time: BODY_TIME.saturating_add(JOB_TIME),
};

/// The running listener. Dropping it closes the port and every connection.
#[must_use = "the listener stops when this is dropped"]
pub struct AdminServer {
    stop: Option<oneshot::Sender<Infallible>>,
    thread: Option<thread::JoinHandle<()>>,
}

/// Serves HTTP on `listener`, from a new thread.
pub fn start(
    listener: net::TcpListener,
    node: Arc<dyn NodeView>,
    settings: Arc<Settings>,
    certificates: Arc<Certificates>,
) -> io::Result<AdminServer> {
    start_within(LIMITS, listener, node, settings, certificates)
}

pub(super) fn start_within(
    limits: Limits,
    listener: net::TcpListener,
    node: Arc<dyn NodeView>,
    settings: Arc<Settings>,
    certificates: Arc<Certificates>,
) -> io::Result<AdminServer> {
    listener.set_nonblocking(true)?;
    let runtime = runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    let listener = {
        let _context = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let handshakes = Arc::new(Handshakes::new(certificates, settings.tls_handshake_timeout));
    let service = Service::new(node, settings);
    runtime.spawn(accept(listener, handshakes, Arc::new(service), limits));
    let (stop, stopped) = oneshot::channel();
    let thread = thread::Builder::new().name("admin-http".to_owned()).spawn(move || {
        runtime.block_on(stopped).ok();
    })?;
    Ok(AdminServer { stop: Some(stop), thread: Some(thread) })
}

impl Drop for AdminServer {
    fn drop(&mut self) {
        drop(self.stop.take());
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

struct Seat {
    from: IpAddr,
    task: task::JoinHandle<()>,
}

/// The oldest of the address that has the most, so that a flood displaces only itself.
fn first_to_go(seats: &[Seat]) -> Option<usize> {
    let alike = |at: &usize| seats.iter().filter(|seat| seat.from == seats[*at].from).count();
    (0..seats.len()).min_by_key(|at| Reverse(alike(at)))
}

async fn accept(
    listener: TcpListener,
    handshakes: Arc<Handshakes>,
    service: Arc<Service>,
    limits: Limits,
) {
    let mut connections: Vec<Seat> = Vec::new();
    loop {
        let (stream, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::debug!(%error, "cannot accept an HTTP connection");
                time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        connections.retain(|seat| !seat.task.is_finished());
        if connections.len() >= limits.connections
            && let Some(at) = first_to_go(&connections)
        {
            let Seat { task, .. } = connections.remove(at);
            task.abort();
            task.await.ok();
        }
        let task = task::spawn(open(stream, address, handshakes.clone(), service.clone(), limits));
        connections.push(Seat { from: address.ip(), task });
        // Lets a request that has already arrived be answered before a flood can displace it.
        task::yield_now().await;
    }
}

async fn open(
    stream: TcpStream,
    address: SocketAddr,
    handshakes: Arc<Handshakes>,
    service: Arc<Service>,
    limits: Limits,
) {
    stream.set_nodelay(true).ok();
    let Some(config) = handshakes.config() else {
        let peer = Peer { address, is_encrypted: false, certified: None };
        return converse(stream, peer, service, limits).await;
    };
    if let Some(stream) = handshakes.accept(stream, address.ip(), config).await {
        let own = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let peer = Peer { address, is_encrypted: true, certified: own.and_then(name_in) };
        converse(stream, peer, service, limits).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    service: Arc<Service>,
    limits: Limits,
) {
    let service = service_fn(move |request| {
        let response = dispatch::respond(service.clone(), peer.clone(), request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.head_time)
        .max_buf_size(limits.head_bytes)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    match time::timeout(limits.lifetime, connection.as_mut()).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::debug!(%error, "an HTTP connection failed"),
        Err(_) => {
            connection.as_mut().graceful_shutdown();
            time::timeout(limits.last_request_time, connection).await.ok();
        }
    }
}
