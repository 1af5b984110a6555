//! A blocking client of a node's JSON API.

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::HeaderValue;
use hyper::{Method, StatusCode, header};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{self, Runtime};
use tokio::time::timeout;

use super::address::Address;
use super::transport::{self, Tls};
use crate::admin::model::{ApiError, Code, Session};

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Longer than the node's own limit, whose error says more.
const ANSWER_TIME: Duration = Duration::from_secs(45);
/// A node closes connections that are idle or old. Leaving first means that no write meets that.
const REUSE_TIME: Duration = Duration::from_secs(5);
const BUSY_PATIENCE: Duration = Duration::from_secs(30);
const BUSY_PAUSE: Duration = Duration::from_millis(100);
const MAX_RESPONSE_BYTES: usize = 1 << 30;

const PORT_ADVICE: &str = "--broker takes the node's HTTP port (9644 by default)";

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Refused(#[from] ApiError),
    #[error(
        "nothing listens at {0}; start a node with `ringmq serve`, or name one with \
         --broker HOST[:PORT]"
    )]
    NoListener(Address),
    #[error("cannot connect to {0}: {1}")]
    Unreachable(Address, io::Error),
    #[error("{0} did not answer in HTTP; if that is the Kafka port, {PORT_ADVICE}")]
    NotHttp(Address),
    #[error("the answer from {0} ({1}) is not RingMQ's; {PORT_ADVICE}")]
    Stranger(Address, StatusCode),
    #[error("lost the connection to {0}: {1}")]
    Lost(Address, String),
    #[error("{0} needs a login: give --user NAME, or set RINGMQ_USER and RINGMQ_PASSWORD")]
    NoLogin(Address),
}

impl ClientError {
    pub fn is(&self, code: Code) -> bool {
        matches!(self, Self::Refused(error) if error.code == code)
    }

    /// Whether a change may have been made all the same.
    pub fn leaves_doubt(&self) -> bool {
        self.is(Code::TimedOut) || matches!(self, Self::Lost(..))
    }
}

fn path_of(collection: &str, name: &str) -> String {
    format!("{collection}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

pub fn topic_path(name: &str) -> String {
    path_of("topics", name)
}

pub fn transaction_path(id: &str) -> String {
    path_of("transactions", id)
}

pub fn group_path(name: &str) -> String {
    path_of("groups", name)
}

pub fn vhost_path(name: &str) -> String {
    path_of("vhosts", name)
}

pub fn user_path(name: &str) -> String {
    path_of("users", name)
}

pub struct Client {
    address: Address,
    tls: Option<Tls>,
    authorization: Option<HeaderValue>,
    runtime: Runtime,
    connection: Option<Connection>,
    has_answered: bool,
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// The address that was reached. A node does not know every name that it has.
    host: String,
    opened: Instant,
}

impl Client {
    pub fn new(
        address: Address,
        tls: Option<Tls>,
        authorization: Option<HeaderValue>,
    ) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        Ok(Self { address, tls, authorization, runtime, connection: None, has_answered: false })
    }

    /// Goes on with another node of the same cluster.
    pub fn turn_to(&mut self, address: Address) {
        (self.address, self.connection, self.has_answered) = (address, None, false);
    }

    pub fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, ClientError> {
        self.call(&Method::GET, path, Bytes::new())
    }

    pub fn delete<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, ClientError> {
        self.call(&Method::DELETE, path, Bytes::new())
    }

    pub fn post<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.call(&Method::POST, path, encode(body))
    }

    /// A [`post`](Self::post) that does no harm if it is repeated.
    pub fn post_repeatable<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        match self.post(path, body) {
            Err(ClientError::Lost(..)) => self.post(path, body),
            outcome => outcome,
        }
    }

    pub fn patch<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.call(&Method::PATCH, path, encode(body))
    }

    fn call<T: DeserializeOwned>(
        &mut self,
        method: &Method,
        path: &str,
        body: Bytes,
    ) -> Result<T, ClientError> {
        let deadline = Instant::now() + BUSY_PATIENCE;
        loop {
            let (status, answer) = match self.exchange(method, path, body.clone()) {
                Err(error @ ClientError::NotHttp(_)) if !body.is_empty() => {
                    return Err(self.refused_login().unwrap_or(error));
                }
                outcome => outcome?,
            };
            let stranger = |_| ClientError::Stranger(self.address.clone(), status);
            if status.is_success() {
                return serde_json::from_slice(&answer).map_err(stranger);
            }
            let error: ApiError = serde_json::from_slice(&answer).map_err(stranger)?;
            // The node closes a connection whose request it did not read.
            self.connection = None;
            if error.code == Code::LoginRequired {
                return Err(ClientError::NoLogin(self.address.clone()));
            }
            if error.code != Code::Busy || Instant::now() > deadline {
                return Err(error.into());
            }
            std::thread::sleep(BUSY_PAUSE);
        }
    }

    /// A node reads no body without a login, so a large one can end in a reset that hides why.
    fn refused_login(&mut self) -> Option<ClientError> {
        match self.get("session") {
            Ok(Session { login_required: true, user: None }) => {
                Some(ClientError::NoLogin(self.address.clone()))
            }
            Ok(_) => None,
            Err(error) => Some(error).filter(|error| matches!(error, ClientError::Refused(_))),
        }
    }

    fn exchange(
        &mut self,
        method: &Method,
        path: &str,
        body: Bytes,
    ) -> Result<(StatusCode, Bytes), ClientError> {
        let reusable = self.connection.take().filter(|open| open.opened.elapsed() < REUSE_TIME);
        let mut connection = match reusable {
            Some(connection) => connection,
            None => self.runtime.block_on(connect(&self.address, self.tls.as_ref()))?,
        };
        let exchange = async {
            let mut request = hyper::Request::builder()
                .method(method)
                .uri(format!("/api/v1/{path}"))
                .header(header::HOST, &connection.host)
                .header(header::CONTENT_TYPE, "application/json")
                .body(Full::new(body))?;
            request
                .headers_mut()
                .extend(self.authorization.clone().map(|it| (header::AUTHORIZATION, it)));
            connection.sender.ready().await?;
            let (head, body) = connection.sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>((head.status, body.to_bytes()))
        };
        let lost = |reason| ClientError::Lost(self.address.clone(), reason);
        match self.runtime.block_on(async { timeout(ANSWER_TIME, exchange).await }) {
            Ok(Ok(answer)) => {
                (self.connection, self.has_answered) = (Some(connection), true);
                Ok(answer)
            }
            Ok(Err(error)) if self.has_answered => Err(lost(error.to_string())),
            Ok(Err(error)) => Err(match transport::refusal(&*error) {
                Some(reason) => {
                    ClientError::Unreachable(self.address.clone(), io::Error::other(reason))
                }
                None => ClientError::NotHttp(self.address.clone()),
            }),
            Err(_) => Err(lost(format!("no answer within {ANSWER_TIME:?}"))),
        }
    }
}

fn encode(body: &impl Serialize) -> Bytes {
    serde_json::to_vec(body).expect("the model's maps have text as keys").into()
}

async fn connect(address: &Address, tls: Option<&Tls>) -> Result<Connection, ClientError> {
    let open = async {
        let connecting = TcpStream::connect((address.host.as_str(), address.port));
        let stream = timeout(CONNECT_TIME, connecting).await??;
        stream.set_nodelay(true)?;
        let host = stream.peer_addr()?.to_string();
        let sender = match tls {
            Some(tls) => {
                speak_http(timeout(CONNECT_TIME, tls.secure(stream, address)).await??).await?
            }
            None => speak_http(stream).await?,
        };
        Ok(Connection { sender, host, opened: Instant::now() })
    };
    open.await.map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::ConnectionRefused => ClientError::NoListener(address.clone()),
        _ => ClientError::Unreachable(address.clone(), error),
    })
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<SendRequest<Full<Bytes>>> {
    let (sender, driver) =
        http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(driver);
    Ok(sender)
}
