//! Finds out who sent a request: by a password, a session's cookie or a certificate, in that order.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::uri::Authority;
use ring::rand::{self, SystemRandom};

use super::caller::{Caller, Peer};
use super::error::{ApiError, Code};
use super::request::Service;
use super::tickets::Tickets;
use crate::broker::access::{self, Login, LoginError, Origin, Protocol, Security};
use crate::config::{Auth, Secret, Settings};

/// A password is hashed this seldom, however many requests from an address carry it.
const PASSWORD_MEMORY: Duration = Duration::from_secs(15 * 60);
const COOKIE_PREFIX: &str = "ringmq-session";

pub(super) struct Logins {
    passwords: Tickets,
    sessions: Tickets,
}

impl Logins {
    pub fn new(settings: &Settings) -> Self {
        let sessions = Tickets::new(settings.http_session);
        Self { passwords: Tickets::new(PASSWORD_MEMORY), sessions }
    }
}

impl Service {
    /// The caller of a request whose login has not been looked at.
    pub fn stranger(&self, peer: &Peer) -> Caller {
        let origin = Origin::new(peer.address.ip(), Protocol::Http);
        let identity = access::Caller::anonymous(origin, &self.settings);
        Caller { identity, security: Arc::default() }
    }

    /// Gives a caller without a name if the request has no login, or its session has ended.
    pub async fn identify(&self, headers: &HeaderMap, peer: &Peer) -> Result<Caller, ApiError> {
        let stranger = self.stranger(peer);
        let (origin, authorization) =
            (stranger.identity.origin(), headers.get(header::AUTHORIZATION));
        let name = peer.certified.as_deref();
        let certified = name.map(|name| access::Caller::certified(name, origin, &self.settings));
        if self.settings.auth == Auth::Off {
            return Ok(Caller { identity: certified.unwrap_or(stranger.identity), ..stranger });
        }
        if authorization.is_none() && certified.is_none() && tokens(headers).next().is_none() {
            return Ok(stranger);
        }
        let security = self.security().await?;
        let identity = match authorization {
            Some(value) => self.with_basic(value.as_bytes(), &security, origin).await?,
            None => tokens(headers)
                .find_map(|token| self.logins.sessions.owner(token, &security))
                .or(certified)
                .unwrap_or(stranger.identity),
        };
        Ok(Caller { identity: identity.with_origin(origin), security })
    }

    /// Brings a caller's permissions up to date, after a long wait.
    pub async fn refresh(&self, caller: &mut Caller) -> Result<(), ApiError> {
        if self.settings.auth == Auth::Required {
            caller.security = self.security().await?;
        }
        Ok(())
    }

    async fn security(&self) -> Result<Arc<Security>, ApiError> {
        self.gateway.call(async |broker| broker.security()).await
    }

    async fn with_basic(
        &self,
        authorization: &[u8],
        security: &Arc<Security>,
        origin: Origin,
    ) -> Result<access::Caller, ApiError> {
        let passwords = &self.logins.passwords;
        let claim = [origin.address.to_string().as_bytes(), b" ", authorization].concat();
        if let Some(known) = passwords.owner(&claim, security) {
            return Ok(known);
        }
        let Some((name, password)) = basic(authorization) else {
            let message = "the Authorization header must be Basic, with a user and a password";
            return Err(ApiError::new(Code::LoginRequired, message));
        };
        // Or else a guesser who is held up could go on until a guess matched what is remembered.
        passwords.revoke_if(|owner| owner.name() == Some(&name) && owner.origin() == origin);
        let identity = self.with_password(&name, password, security.clone(), origin).await?;
        passwords.issue(&claim, identity.clone());
        Ok(identity)
    }

    async fn with_password(
        &self,
        name: &str,
        password: Secret,
        security: Arc<Security>,
        origin: Origin,
    ) -> Result<access::Caller, ApiError> {
        let login = Login { security, settings: &self.settings, origin, sleep: tokio::time::sleep };
        login.with_password(name, password).await.map_err(|error| match error {
            LoginError::Refused => ApiError::new(Code::WrongLogin, error),
            LoginError::Busy => ApiError::new(Code::TooManyLogins, error),
        })
    }

    /// Gives the new session's token.
    pub async fn open_session(
        &self,
        name: &str,
        password: Secret,
        origin: Origin,
    ) -> Result<String, ApiError> {
        let identity = self.with_password(name, password, self.security().await?, origin).await?;
        let random = rand::generate::<[u8; 32]>(&SystemRandom::new());
        let random = random.map_err(|_| ApiError::new(Code::Internal, "no random bytes"))?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(random.expose());
        identity.record(format_args!("opened a session"));
        self.logins.sessions.issue(token.as_bytes(), identity);
        Ok(token)
    }

    pub fn close_sessions(&self, headers: &HeaderMap) {
        tokens(headers).for_each(|token| self.logins.sessions.revoke(token));
    }
}

fn basic(authorization: &[u8]) -> Option<(String, Secret)> {
    let (scheme, encoded) = str::from_utf8(authorization).ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok();
    let pair = pair.filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    Some((str::from_utf8(&pair[..colon]).ok()?.to_owned(), Secret::new(pair[colon + 1..].to_vec())))
}

/// Other programs on this host may have set cookies too, in any encoding.
fn tokens(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(header::COOKIE).into_iter().map(HeaderValue::as_bytes);
    let cookies = lines.flat_map(|line| line.split(|byte| *byte == b';'));
    let own = cookies.filter_map(|it| it.trim_ascii().strip_prefix(COOKIE_PREFIX.as_bytes()));
    own.filter_map(|rest| rest.splitn(2, |byte| *byte == b'=').nth(1))
}

/// The `Set-Cookie` that answers a request. A lifetime of zero deletes the cookie.
pub(super) fn cookie(
    headers: &HeaderMap,
    peer: &Peer,
    token: &str,
    lifetime: Duration,
) -> HeaderValue {
    // A host's ports share their cookies, and each may be another node.
    let host = headers.get(header::HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    let port = host.and_then(|it| it.port_u16()).map(|port| format!("-{port}")).unwrap_or_default();
    // A proxy may have ended the browser's TLS.
    let is_secure = peer.is_encrypted
        || headers.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https://"));
    let (seconds, secure) = (lifetime.as_secs(), if is_secure { "; Secure" } else { "" });
    let text = format!(
        "{COOKIE_PREFIX}{port}={token}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"
    );
    HeaderValue::try_from(text).expect("a token is base64")
}
