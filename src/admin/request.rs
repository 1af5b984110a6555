//! What a handler is given, and what it gives back.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{ApiError, Code, shorten};
use super::gateway::Gateway;
use super::memory::{Loan, Memory};
use crate::config::{Settings, show_size};

/// For a body to find room, and again for it to arrive.
pub(super) const BODY_TIME: Duration = Duration::from_secs(10);
const MAX_DISCARDED_BYTES: u64 = 90 << 20;

/// What all requests share.
pub(super) struct Service {
    pub gateway: Gateway,
    pub settings: Arc<Settings>,
    pub memory: Memory,
}

pub(super) struct Request {
    pub service: Arc<Service>,
    /// The topic or group in the path, if there is one.
    pub name: String,
    body: Vec<u8>,
    /// Also stands for what is parsed from the body.
    _loan: Loan,
}

impl Request {
    pub async fn read(
        service: Arc<Service>,
        name: String,
        mut incoming: Incoming,
    ) -> Result<Self, ApiError> {
        let limit = service.memory.body_bytes;
        let too_large = || {
            let message = format!("the request is larger than the limit of {}", show_size(limit));
            ApiError::new(Code::TooLarge, message)
        };
        let length = incoming.size_hint().exact().unwrap_or(limit as u64);
        if length > limit as u64 {
            // Most clients read no answer until they have sent all, and would see only a reset.
            if length <= MAX_DISCARDED_BYTES {
                let discard = async { while let Some(Ok(_)) = incoming.frame().await {} };
                tokio::time::timeout(BODY_TIME, discard).await.ok();
            }
            return Err(too_large());
        }
        let length = length as usize;
        let loan = tokio::time::timeout(BODY_TIME, service.memory.request(length)).await;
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
        Ok(Self { service, name, body, _loan: loan })
    }

    /// Takes the body.
    pub fn parse<T: DeserializeOwned>(&mut self) -> Result<T, ApiError> {
        let body = std::mem::take(&mut self.body);
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        serde_json::from_slice(json).map_err(|error| {
            ApiError::invalid(format!("the body is invalid: {}", shorten(&error.to_string())))
        })
    }
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn new(status: StatusCode, body: &impl Serialize) -> Self {
        let mut body = serde_json::to_vec(body).expect("the model's maps have text as keys");
        body.push(b'\n');
        Self { status, body }
    }

    pub fn ok(body: &impl Serialize) -> Self {
        Self::new(StatusCode::OK, body)
    }
}

pub(super) type Answer = Result<Reply, ApiError>;
