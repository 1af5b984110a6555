//! A connection's login: SaslHandshake and SaslAuthenticate, and which requests may come when.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::StrBytes;
use ringmq_io::Moment;

use super::Kafka;
use super::api::Response;
use super::errors::Hangup;
use super::request::Request;
use crate::broker::Frame;
use crate::broker::access::{Caller, LoginError, Mechanism, Scram, Secret};

/// Room for the longest name and password. It fits a connection's own buffer.
const MAX_LOGIN_BYTES: usize = 4 << 10;
const FIRST_HANDSHAKE_WITH_ENVELOPES: i16 = 1;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Plain,
    Scram(Mechanism),
}

impl Method {
    const ALL: [Self; 3] =
        [Self::Plain, Self::Scram(Mechanism::Sha256), Self::Scram(Mechanism::Sha512)];

    fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(mechanism) => mechanism.name(),
        }
    }
}

/// A login that has begun.
struct Exchange {
    method: Method,
    /// After version 0 of the handshake, tokens come without a request around them.
    is_bare: bool,
    scram: Option<Box<Scram>>,
}

#[derive(Default)]
pub(super) struct Session {
    exchange: Option<Exchange>,
    /// That of the last login.
    method: Option<Method>,
    expires: Option<Moment>,
    /// Once it has asked for something, a connection cannot become somebody else's.
    is_settled: bool,
    /// The last answer was a refusal, after which the connection ends.
    has_failed: bool,
}

impl Session {
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled
    }

    pub fn expects_bare_token(&self) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| exchange.is_bare)
    }

    /// The lengths that the next frame may have, if not those of any request.
    pub fn frame_bytes(&self, kafka: &Kafka) -> Option<RangeInclusive<usize>> {
        match self.exchange {
            Some(Exchange { is_bare: true, .. }) => Some(1..=MAX_LOGIN_BYTES),
            None if self.is_settled || kafka.is_admitted() => None,
            _ => Some(Request::MIN_BYTES..=MAX_LOGIN_BYTES),
        }
    }

    /// Refuses a request that needs a login which the connection lacks, or has lost.
    pub fn admit(&mut self, kafka: &Kafka, api: ApiKey) -> Result<(), Hangup> {
        if let ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate = api {
            return Ok(());
        }
        let why = if self.exchange.is_some() {
            "in the middle of a login"
        } else if !kafka.is_admitted() {
            if self.method.is_some() { "from a deleted user" } else { "without a login" }
        } else if self.expires.is_some_and(|expiry| kafka.broker.io().now() > expiry) {
            "after its login had expired"
        } else {
            self.is_settled = true;
            return Ok(());
        };
        kafka.caller().record_refusal(format_args!("{api:?} {why}"));
        Err(Hangup::Refused)
    }

    pub fn handshake(&mut self, kafka: &Kafka, mut request: Request) -> Result<Response, Hangup> {
        let (body, envelope): (SaslHandshakeRequest, _) = (request.decode()?, request.envelope);
        let offered = Method::ALL.into_iter().filter(|it| self.method.is_none_or(|was| was == *it));
        let offered: Vec<_> = offered.collect();
        let is_in_order = self.exchange.is_none() && (self.method.is_some() || !self.is_settled);
        let error = match offered.iter().find(|method| *body.mechanism == *method.name()) {
            _ if !is_in_order => self.out_of_order(kafka).code(),
            Some(&method) => {
                let is_bare = envelope.version < FIRST_HANDSHAKE_WITH_ENVELOPES;
                self.exchange = Some(Exchange { method, is_bare, scram: None });
                0
            }
            None => {
                let asked = body.mechanism.as_str();
                kafka.caller().record_refusal(format_args!("a login with the mechanism {asked:?}"));
                self.has_failed = true;
                ResponseError::UnsupportedSaslMechanism.code()
            }
        };
        let names = offered.into_iter().map(|method| StrBytes::from_static_str(method.name()));
        let response = SaslHandshakeResponse::default().with_mechanisms(names.collect());
        kafka.respond(envelope, &response.with_error_code(error))
    }

    /// A connection that needs no login goes on after that.
    fn out_of_order(&mut self, kafka: &Kafka) -> ResponseError {
        self.has_failed = self.exchange.is_some() || !kafka.is_admitted();
        ResponseError::IllegalSaslState
    }

    pub async fn authenticate(
        &mut self,
        kafka: &Kafka,
        mut request: Request,
    ) -> Result<Response, Hangup> {
        let (body, envelope): (SaslAuthenticateRequest, _) = (request.decode()?, request.envelope);
        // A login that waits holds no memory that others need.
        let token = body.auth_bytes[..body.auth_bytes.len().min(MAX_LOGIN_BYTES)].to_vec();
        drop((body, request));
        let refusal = |error: ResponseError, reason: String| {
            let response = SaslAuthenticateResponse::default().with_error_code(error.code());
            response.with_error_message(Some(reason.into()))
        };
        let Some(exchange) = self.exchange.take() else {
            let reason = "SaslAuthenticate must follow a SaslHandshake".to_owned();
            return kafka.respond(envelope, &refusal(self.out_of_order(kafka), reason));
        };
        let response = match self.step(kafka, exchange, &token).await {
            Ok(answer) => {
                let lifetime = self.exchange.is_none().then(|| lifetime(kafka)).flatten();
                SaslAuthenticateResponse::default()
                    .with_error_message(None)
                    .with_auth_bytes(Bytes::from(answer))
                    .with_session_lifetime_ms(lifetime.unwrap_or_default().as_millis() as i64)
            }
            // Clients give up on an error, and try again after a closed connection.
            Err(LoginError::Busy) => return Err(Hangup::Refused),
            Err(error) => {
                self.has_failed = true;
                refusal(ResponseError::SaslAuthenticationFailed, format!("Login failed: {error}"))
            }
        };
        kafka.respond(envelope, &response)
    }

    /// Such an answer has no room for an error.
    pub async fn take_bare_token(
        &mut self,
        kafka: &Kafka,
        frame: Frame,
    ) -> Result<Response, Hangup> {
        let token = frame.bytes.to_vec();
        drop(frame);
        let exchange = self.exchange.take().ok_or(Hangup::Refused)?;
        let answer = self.step(kafka, exchange, &token).await.map_err(|_| Hangup::Refused)?;
        let mut out = BytesMut::new();
        out.put_u32(answer.len() as u32);
        out.put_slice(answer.as_bytes());
        Ok(kafka.response_of(out))
    }

    /// Answers a token. The exchange is put back if it needs another.
    async fn step(
        &mut self,
        kafka: &Kafka,
        Exchange { method, is_bare, scram }: Exchange,
        token: &[u8],
    ) -> Result<String, LoginError> {
        let origin = kafka.caller().origin();
        let login = kafka.broker.login(origin);
        let (caller, answer) = match (method, scram) {
            (Method::Plain, _) => match read_plain(token) {
                Some((name, password)) => {
                    (login.with_password(name, password).await?, String::new())
                }
                None => return Err(login.reject("its PLAIN message is malformed").await),
            },
            (Method::Scram(mechanism), None) => {
                let Some((scram, answer)) = Scram::begin(&login.security, mechanism, token) else {
                    return Err(login.reject("its SCRAM message is malformed").await);
                };
                self.exchange = Some(Exchange { method, is_bare, scram: Some(scram.into()) });
                return Ok(answer);
            }
            (Method::Scram(_), Some(scram)) => scram.finish(&login, token).await?,
        };
        if self.method.is_some() && caller.name() != kafka.caller().name() {
            return Err(login.reject("a connection cannot change its user").await);
        }
        self.accept(kafka, method, caller);
        Ok(answer)
    }

    fn accept(&mut self, kafka: &Kafka, method: Method, caller: Caller) {
        let (name, verb) = (
            caller.name().unwrap_or_default(),
            if self.method.is_some() { "renewed its login" } else { "logged in" },
        );
        tracing::debug!("user {name:?} has {verb} with {}", method.name());
        kafka.caller.replace(caller);
        self.method = Some(method);
        self.expires = lifetime(kafka).map(|lifetime| kafka.broker.io().now() + lifetime);
    }
}

fn lifetime(kafka: &Kafka) -> Option<Duration> {
    Some(kafka.broker.settings().connections_max_reauth).filter(|time| !time.is_zero())
}

/// The name and the password (RFC 4616). Nobody may act as somebody else.
fn read_plain(token: &[u8]) -> Option<(&str, Secret)> {
    let mut fields = token.splitn(3, |byte| *byte == 0);
    let (acting_as, name, password) = (fields.next()?, fields.next()?, fields.next()?);
    let is_sound = (acting_as.is_empty() || acting_as == name) && !password.contains(&0);
    Some((str::from_utf8(name).ok().filter(|_| is_sound)?, Secret::new(password)))
}
