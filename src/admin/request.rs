//! What a handler is given, and what it gives back.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::NodeView;
use super::caller::{Caller, Peer};
use super::error::{ApiError, Code, shorten};
use super::gateway::Gateway;
use super::login::Logins;
use super::memory::{Loan, Memory};
use crate::broker::Broker;
use crate::config::{Settings, show_size};

/// For a body to find room, and again for it to arrive.
pub(super) const BODY_TIME: Duration = Duration::from_secs(10);
const MAX_DISCARDED_BYTES: u64 = 90 << 20;
/// Of a route that needs no login.
const MAX_OPEN_BODY_BYTES: usize = 8 << 10;
const EXCERPT_BYTES: usize = 1024;

/// What all requests share.
pub(super) struct Service {
    pub gateway: Gateway,
    pub settings: Arc<Settings>,
    pub memory: Memory,
    pub logins: Logins,
}

pub(super) struct Request {
    pub service: Arc<Service>,
    pub caller: Caller,
    pub peer: Peer,
    pub headers: HeaderMap,
    /// The topic or group in the path, if there is one.
    pub name: String,
    pub body: Body,
}

pub(super) struct Body {
    bytes: Vec<u8>,
    /// Also stands for what is parsed from the bytes.
    _loan: Loan,
}

impl Body {
    /// For the audit log.
    pub fn excerpt(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(EXCERPT_BYTES)])
    }

    fn take<T: DeserializeOwned>(&mut self) -> serde_json::Result<T> {
        let bytes = std::mem::take(&mut self.bytes);
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
    }
}

impl Service {
    pub fn new(node: Arc<dyn NodeView>, settings: Arc<Settings>) -> Self {
        let (memory, logins) = (Memory::new(&settings), Logins::new(&settings));
        Self { gateway: Gateway::new(node), settings, memory, logins }
    }

    /// Has a shard read something large, in its turn. Keep the loan for as long as what was read.
    pub async fn read<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        read: impl FnOnce(Broker) -> F + Send + 'static,
    ) -> Result<(T, Loan), ApiError> {
        let turn = self.memory.read().await;
        self.gateway.call(async move |broker| (read(broker).await, turn)).await
    }

    pub async fn read_body(
        &self,
        mut incoming: Incoming,
        is_admitted: bool,
    ) -> Result<Body, ApiError> {
        let limit = if is_admitted { self.memory.body_bytes } else { MAX_OPEN_BODY_BYTES };
        let too_large = || {
            let message = format!("the request is larger than the limit of {}", show_size(limit));
            ApiError::new(Code::TooLarge, message)
        };
        let length = incoming.size_hint().exact().unwrap_or(limit as u64);
        if length > limit as u64 {
            // Most clients read no answer until they have sent all, and would see only a reset.
            if is_admitted && length <= MAX_DISCARDED_BYTES {
                let discard = async { while let Some(Ok(_)) = incoming.frame().await {} };
                tokio::time::timeout(BODY_TIME, discard).await.ok();
            }
            return Err(too_large());
        }
        let length = length as usize;
        let loan = tokio::time::timeout(BODY_TIME, self.memory.request(length)).await;
        let loan = loan.map_err(|_| ApiError::busy("other requests hold all the memory"))?;

        let mut body = Vec::with_capacity(length);
        let receive = async {
            while let Some(frame) = incoming.frame().await {
                let data = frame.map_err(ApiError::invalid)?.into_data().unwrap_or_default();
                if body.len() + data.len() > length {
                    return Err(too_large());
                }
                body.extend_from_slice(&data);
            }
            Ok(())
        };
        let slow =
            |_| ApiError::new(Code::SlowRequest, format!("the body took over {BODY_TIME:?}"));
        tokio::time::timeout(BODY_TIME, receive).await.map_err(slow)??;
        Ok(Body { bytes: body, _loan: loan })
    }
}

impl Request {
    /// Takes the body.
    pub fn parse<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        self.body.take().map_err(|error| {
            ApiError::invalid(format!("the body is invalid: {}", shorten(&error.to_string())))
        })
    }

    /// The same, with an error that quotes nothing.
    pub fn parse_secrets<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        self.body.take().map_err(|error| {
            let fault = match error.is_data() {
                true => "a field is missing, unknown or of the wrong type",
                false => "it is not JSON",
            };
            let (line, column) = (error.line(), error.column());
            ApiError::invalid(format!(
                "the body is invalid: {fault} at line {line} column {column}"
            ))
        })
    }
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Cow<'static, [u8]>,
}

impl Reply {
    pub fn new(status: StatusCode, body: &impl Serialize) -> Self {
        let mut body = serde_json::to_vec(body).expect("the model's maps have text as keys");
        body.push(b'\n');
        Self { status, ..Self::content("application/json", body) }
    }

    /// Anything but JSON.
    pub fn content(media_type: &'static str, body: impl Into<Cow<'static, [u8]>>) -> Self {
        let headers = vec![(header::CONTENT_TYPE, HeaderValue::from_static(media_type))];
        Self { status: StatusCode::OK, headers, body: body.into() }
    }

    /// It replaces one of the same name, such as the usual `Cache-Control: no-store`.
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    pub fn ok(body: &impl Serialize) -> Self {
        Self::new(StatusCode::OK, body)
    }
}

pub(super) type Answer = Result<Reply, ApiError>;
