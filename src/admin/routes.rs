//! Answers one request.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderValue};
use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::NodeView;

type Response = hyper::Response<Full<Bytes>>;
type Handler = fn(&dyn NodeView) -> Response;

const ROUTES: &[(&str, Handler)] = &[("/health", health), ("/api/v1/shards", shards)];

pub(super) fn respond(node: &dyn NodeView, method: &Method, path: &str) -> Response {
    let Some((_, handler)) = ROUTES.iter().find(|(route, _)| *route == path) else {
        let paths: Vec<&str> = ROUTES.iter().map(|(route, _)| *route).collect();
        return error(StatusCode::NOT_FOUND, &format!("no such path; try {}", paths.join(", ")));
    };
    if method != Method::GET && method != Method::HEAD {
        let mut response = error(StatusCode::METHOD_NOT_ALLOWED, "this path takes GET or HEAD");
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    handler(node)
}

fn health(node: &dyn NodeView) -> Response {
    if node.is_serving() {
        reply(StatusCode::OK, &json!({ "status": "serving" }))
    } else {
        reply(StatusCode::SERVICE_UNAVAILABLE, &json!({ "status": "unavailable" }))
    }
}

fn shards(node: &dyn NodeView) -> Response {
    reply(StatusCode::OK, &node.shards())
}

fn error(status: StatusCode, message: &str) -> Response {
    reply(status, &json!({ "error": message }))
}

fn reply(status: StatusCode, body: &Value) -> Response {
    let mut response = Response::new(format!("{body}\n").into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
