//! Finds a request's handler, and makes a response of its answer.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::api::{cluster, fetch, groups, offsets, produce, query, recovery, topics};
use super::error::{ApiError, Code, quote};
use super::guard;
use super::request::{Answer, Reply, Request, Service};

type Response = hyper::Response<Full<Bytes>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// For anybody, under any name that reaches the node.
    Public,
    Read,
    Change,
}

struct Route {
    method: Method,
    /// `{}` stands for a name.
    path: &'static str,
    access: Access,
    handler: fn(Request) -> BoxFuture<'static, Answer>,
}

macro_rules! routes {
    ($($method:ident $path:literal $access:ident $handler:path;)+) => {
        static ROUTES: &[Route] = &[$(Route {
            method: Method::$method,
            path: $path,
            access: Access::$access,
            handler: |request| $handler(request).boxed(),
        }),+];
    };
}

routes! {
    GET "/health" Public health;
    GET "/api/v1/shards" Read shards;
    GET "/api/v1/cluster" Read cluster::status;
    POST "/api/v1/cluster/nodes/{}/drain" Change cluster::drain;
    POST "/api/v1/cluster/nodes/{}/remove" Change cluster::remove;
    POST "/api/v1/cluster/nodes/{}/promote" Change recovery::promote;
    POST "/api/v1/cluster/recover" Change recovery::recover;
    GET "/api/v1/topics" Read topics::list;
    POST "/api/v1/topics" Change topics::create;
    GET "/api/v1/topics/{}" Read topics::describe;
    PATCH "/api/v1/topics/{}" Change topics::alter;
    DELETE "/api/v1/topics/{}" Change topics::delete;
    POST "/api/v1/topics/{}/records" Change produce::produce;
    POST "/api/v1/topics/{}/delete-records" Change offsets::delete_records;
    POST "/api/v1/topics/{}/offsets" Read offsets::find;
    POST "/api/v1/topics/{}/fetch" Read fetch::fetch;
    POST "/api/v1/topics/{}/query" Read query::query;
    GET "/api/v1/groups" Read groups::list;
    GET "/api/v1/groups/{}" Read groups::describe;
    DELETE "/api/v1/groups/{}" Change groups::delete;
    POST "/api/v1/groups/{}/commit" Change groups::commit;
    POST "/api/v1/groups/{}/reset" Change groups::reset;
}

impl Route {
    /// The name in `path`, still encoded, if the path is this route's.
    fn name_in<'a>(&self, path: &'a str) -> Option<&'a str> {
        let Some((before, after)) = self.path.split_once("{}") else {
            return (path == self.path).then_some("");
        };
        path.strip_prefix(before)?.strip_suffix(after).filter(|name| !name.contains('/'))
    }
}

pub(super) async fn respond(service: Arc<Service>, request: hyper::Request<Incoming>) -> Response {
    let path = request.uri().path().to_owned();
    let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
    let on_path = || ROUTES.iter().filter_map(|route| Some((route, route.name_in(&path)?)));
    if let Some((route, name)) = on_path().find(|(route, _)| route.method == method) {
        return serve(service, route, name, request).await.unwrap_or_else(refusal);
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

async fn serve(
    service: Arc<Service>,
    route: &Route,
    name: &str,
    request: hyper::Request<Incoming>,
) -> Result<Response, ApiError> {
    if route.access != Access::Public {
        guard::check_site(request.headers(), service.settings.advertise.as_deref())?;
        // Ignoring `?dry_run=true` would do harm.
        if request.uri().query().is_some_and(|query| !query.is_empty()) {
            return Err(ApiError::invalid("the API takes no query string; options go in the body"));
        }
    }
    if route.method != Method::GET {
        guard::check_json(request.headers())?;
    }
    let name = percent_decode_str(name).decode_utf8();
    let name = name.map_err(|_| ApiError::new(Code::InvalidName, "the name is not UTF-8"))?;
    let request = Request::read(service.clone(), name.into_owned(), request.into_body()).await?;
    let Reply { status, body } = (route.handler)(request).await?;
    let body = match service.memory.response(body) {
        Ok(body) => body,
        // What was changed must be told. Such an answer holds no records.
        Err(body) if route.access == Access::Change => body.into(),
        Err(_) => return Err(ApiError::busy("other responses hold all the memory")),
    };
    Ok(response(status, body))
}

async fn health(request: Request) -> Answer {
    Ok(if request.service.gateway.node.is_serving() {
        Reply::ok(&json!({ "status": "serving" }))
    } else {
        Reply::new(StatusCode::SERVICE_UNAVAILABLE, &json!({ "status": "unavailable" }))
    })
}

async fn shards(request: Request) -> Answer {
    let gateway = &request.service.gateway;
    // The other counts need no shard, and are still given when none answers.
    let written = gateway.call(async |broker| broker.cleaner_bytes_written().await).await;
    let mut shards = gateway.node.shards();
    for (shard, bytes) in written.into_iter().flatten().enumerate() {
        shards[shard]["cleaner_bytes_written"] = bytes.into();
    }
    Ok(Reply::ok(&shards))
}

fn refusal(error: ApiError) -> Response {
    let Reply { status, body } = Reply::new(error.code.status(), &error);
    response(status, body.into())
}

fn response(status: StatusCode, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
