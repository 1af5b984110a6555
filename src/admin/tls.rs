//! TLS on the HTTP listener.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringmq_io::Moment;
use rustls::ServerConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::config::ClientListener;
use crate::net::Complaints;
use crate::net::tls::{Certificates, HANDSHAKE_RECORD, HandshakeError};

const PLAINTEXT_ANSWER: &str = "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\n\
    Connection: close\r\n\r\n{\"code\":\"invalid_request\",\"message\":\"this port takes only TLS; use https://\"}\n";
/// Closing a connection with an unread request would reset it, and the answer could be lost.
const MAX_DISCARDED_BYTES: u64 = 64 << 10;
const DISCARD_TIME: Duration = Duration::from_secs(1);

pub(super) struct Handshakes {
    certificates: Arc<Certificates>,
    patience: Duration,
    started: Instant,
    complaints: Mutex<Complaints>,
}

impl Handshakes {
    pub fn new(certificates: Arc<Certificates>, patience: Duration) -> Self {
        Self { certificates, patience, started: Instant::now(), complaints: Mutex::default() }
    }

    /// `None` if the listener has no TLS.
    pub fn config(&self) -> Option<Arc<ServerConfig>> {
        self.certificates.of(ClientListener::Http)
    }

    /// Logs why it fails.
    pub async fn accept(
        &self,
        stream: TcpStream,
        from: IpAddr,
        config: Arc<ServerConfig>,
    ) -> Option<TlsStream<TcpStream>> {
        let error = match shake_hands(stream, config, self.patience).await {
            Ok(stream) => return Some(stream),
            Err(HandshakeError::Silent) => return None,
            Err(error) => error,
        };
        let key = ClientListener::Http.key();
        let complaint = format!("refused a connection from {from} ({key}): {error}");
        if self.complaints.lock().ok()?.admit(&complaint, Moment(self.started.elapsed())) {
            tracing::warn!("{complaint}");
        }
        None
    }
}

async fn shake_hands(
    mut stream: TcpStream,
    config: Arc<ServerConfig>,
    patience: Duration,
) -> Result<TlsStream<TcpStream>, HandshakeError> {
    let accepting = async {
        let mut first = [0];
        if stream.peek(&mut first).await.unwrap_or(0) == 0 {
            return Err(HandshakeError::Silent);
        }
        if first != [HANDSHAKE_RECORD] {
            stream.write_all(PLAINTEXT_ANSWER.as_bytes()).await.ok();
            stream.shutdown().await.ok();
            discard(stream).await;
            return Err(HandshakeError::Plaintext);
        }
        match TlsAcceptor::from(config).accept(stream).into_fallible().await {
            Ok(stream) => Ok(stream),
            Err((error, stream)) => {
                discard(stream).await;
                Err(error.into())
            }
        }
    };
    timeout(patience, accepting).await.unwrap_or(Err(HandshakeError::TimedOut))
}

async fn discard(stream: TcpStream) {
    let (mut rest, mut sink) = (stream.take(MAX_DISCARDED_BYTES), tokio::io::sink());
    timeout(DISCARD_TIME, tokio::io::copy(&mut rest, &mut sink)).await.ok();
}
