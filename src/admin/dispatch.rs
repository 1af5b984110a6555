//! Finds a request's route, applies its rule, and makes a response of the handler's answer.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::Method;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;

use super::caller::{Caller, Peer};
use super::error::{ApiError, Code, quote};
use super::guard;
use super::request::{Answer, Reply, Request, Service};
use super::routes::{Effect, ROUTES, Route};
use super::rule::Rule;
use crate::broker::access::{Operation, Resource};

type Response = hyper::Response<Full<Bytes>>;

const CHALLENGE: &str = r#"Basic realm="RingMQ", charset="UTF-8""#;

pub(super) async fn respond(
    service: Arc<Service>,
    peer: Peer,
    request: hyper::Request<Incoming>,
) -> Response {
    let path = request.uri().path().to_owned();
    let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
    let on_path = || ROUTES.iter().filter_map(|route| Some((route, route.name_in(&path)?)));
    if let Some((route, name)) = on_path().find(|(route, _)| route.method == method) {
        let wants_challenge = !is_browser(request.headers());
        let mut response = serve(service, peer, route, name, request).await.unwrap_or_else(refusal);
        if response.status() == Code::LoginRequired.status() && wants_challenge {
            let challenge = HeaderValue::from_static(CHALLENGE);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        return response;
    }
    let methods: Vec<_> = on_path().map(|(route, _)| route.method.as_str()).collect();
    if methods.is_empty() {
        let message = format!("no such path as {}; try /api/v1/topics or /health", quote(&path));
        return refusal(ApiError::new(Code::UnknownPath, message));
    }
    let methods = methods.join(", ").replace("GET", "GET, HEAD");
    let mut response =
        refusal(ApiError::new(Code::WrongMethod, format!("this path takes {methods}")));
    response.headers_mut().extend(methods.parse().ok().map(|value| (header::ALLOW, value)));
    response
}

/// A browser answers a challenge with a dialog of its own, and then never logs out.
fn is_browser(headers: &HeaderMap) -> bool {
    headers.get(header::USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"Mozilla/"))
}

async fn serve(
    service: Arc<Service>,
    peer: Peer,
    route: &'static Route,
    name: &str,
    request: hyper::Request<Incoming>,
) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let caller = admit(&service, &peer, route, &head).await?;
    let name = percent_decode_str(name).decode_utf8();
    let name = name.map_err(|_| ApiError::new(Code::InvalidName, "the name is not UTF-8"))?;
    let body = service.read_body(body, route.rule.needs_login()).await?;
    // Only now, as most clients read no answer until they have sent all.
    route.rule.check_permission(&caller, &name)?;
    let (name, headers) = (name.into_owned(), head.headers);
    let request =
        Request { service: service.clone(), caller: caller.clone(), peer, headers, name, body };
    let answer = match route.effect {
        Effect::Changes => change(route, head.uri.path(), request).await,
        Effect::Reads | Effect::Stores | Effect::Grants => (route.handler)(request).await,
    };
    let is_visible = |topic: &str| caller.may(Operation::Describe, Resource::Topic(topic));
    let mut reply = answer.map_err(|error| error.with_suggestion_if(is_visible))?;
    let body = match std::mem::take(&mut reply.body) {
        Cow::Borrowed(file) => Bytes::from_static(file),
        Cow::Owned(body) => match service.memory.response(body) {
            Ok(body) => body,
            // What was changed must be told. Such an answer holds no records.
            Err(body) if route.effect != Effect::Reads => body.into(),
            Err(_) => return Err(ApiError::busy("other responses hold all the memory")),
        },
    };
    Ok(response(reply, body))
}

/// All that is decided before the body is read.
async fn admit(
    service: &Service,
    peer: &Peer,
    route: &Route,
    Parts { headers, uri, .. }: &Parts,
) -> Result<Caller, ApiError> {
    let stranger = service.stranger(peer);
    let audit = |error: &ApiError| {
        stranger.identity.record_refusal(format_args!("{} {}: {error}", route.method, route.path));
    };
    if route.rule != Rule::Probe {
        guard::check_host(headers, &service.settings).inspect_err(audit)?;
    }
    if !matches!(route.rule, Rule::Probe | Rule::Page) {
        guard::check_site(headers).inspect_err(audit)?;
        // Ignoring `?dry_run=true` would do harm.
        if uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(ApiError::invalid("the API takes no query string; options go in the body"));
        }
    }
    if route.method != Method::GET {
        guard::check_json(headers)?;
    }
    if !route.rule.needs_login() {
        return Ok(stranger);
    }

    let caller = service.identify(headers, peer).await.and_then(|caller| {
        let message = "log in: this node has auth=required, and the request has no valid login";
        let is_admitted = caller.identity.is_admitted(&caller.security);
        is_admitted.then_some(caller).ok_or_else(|| ApiError::new(Code::LoginRequired, message))
    });
    // A wrong password has been audited already.
    if let Err(error @ ApiError { code: Code::LoginRequired, .. }) = &caller {
        audit(error);
    }
    caller
}

/// It is a task of its own, so that hanging up does not keep a change out of the audit log.
async fn change(route: &'static Route, path: &str, request: Request) -> Answer {
    let caller = request.caller.identity.clone();
    let act = format!("{} {path} {}", route.method, request.body.excerpt());
    let audited = tokio::spawn(async move {
        let answer = (route.handler)(request).await;
        match &answer {
            Ok(_) => caller.record(format_args!("{}", act.trim_end())),
            Err(error) if error.code == Code::TimedOut => {
                caller.record(format_args!("with an unknown outcome: {}", act.trim_end()));
            }
            Err(_) => {}
        }
        answer
    });
    audited.await.map_err(|error| ApiError::new(Code::Internal, error))?
}

fn refusal(error: ApiError) -> Response {
    let mut reply = Reply::new(error.code.status(), &error);
    let body = std::mem::take(&mut reply.body).into_owned();
    response(reply, body.into())
}

fn response(reply: Reply, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = reply.status;
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    for (name, value) in reply.headers {
        headers.insert(name, value);
    }
    response
}
