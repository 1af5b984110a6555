use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::server::{AdminServer, LIMITS, Limits, start_within};
use super::{Job, NodeView};

/// Limits that no test outlasts, so that only the one under test can close a connection.
const PATIENT: Limits =
    Limits { head_time: Duration::from_secs(3600), lifetime: Duration::from_secs(3600), ..LIMITS };

struct Node(AtomicBool);

impl NodeView for Node {
    fn is_serving(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    fn shards(&self) -> Value {
        json!([{ "core": 3 }])
    }

    fn submit(&self, _: Job) {}
}

fn start(limits: Limits) -> (AdminServer, SocketAddr, Arc<Node>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let node = Arc::new(Node(AtomicBool::new(true)));
    (
        start_within(limits, listener, node.clone(), Arc::default(), Arc::default()).unwrap(),
        address,
        node,
    )
}

fn send(address: SocketAddr, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

/// Fails unless the server closes the connection.
fn read_until_closed(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8(bytes).unwrap()
}

fn call(address: SocketAddr, request: &str) -> (u16, Value) {
    let request = format!("{request} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
    let response = read_until_closed(send(address, &request));
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
}

#[test]
fn health_follows_the_node() {
    let (_server, address, node) = start(PATIENT);
    assert_eq!(call(address, "GET /health?probe"), (200, json!({ "status": "serving" })));
    assert_eq!(call(address, "HEAD /health"), (200, Value::Null));
    node.0.store(false, Ordering::Relaxed);
    assert_eq!(call(address, "GET /health").0, 503);
}

#[test]
fn answers_and_errors_are_json() {
    let (_server, address, node) = start(PATIENT);
    assert_eq!(call(address, "GET /api/v1/shards"), (200, node.shards()));
    for (request, expected, code) in [
        ("GET /missing", 404, "unknown_path"),
        ("POST /health", 405, "wrong_method"),
        ("GET /api/v1/topics", 503, "unavailable"),
    ] {
        let (status, body) = call(address, request);
        assert_eq!((status, &body["code"]), (expected, &json!(code)));
        assert!(body["message"].is_string());
    }
}

#[test]
fn malformed_and_oversized_requests_are_refused() {
    let (_server, address, _) = start(PATIENT);
    assert!(read_until_closed(send(address, "\0\0\0\r\n\r\n")).starts_with("HTTP/1.1 400"));
    let endless = format!("GET /health HTTP/1.1\r\nX: {}", "x".repeat(LIMITS.head_bytes));
    assert!(read_until_closed(send(address, &endless)).starts_with("HTTP/1.1 431"));
    assert_eq!(call(address, "GET /health").0, 200);
}

#[test]
fn a_slow_request_is_closed() {
    let (_server, address, _) = start(Limits { head_time: Duration::from_millis(20), ..PATIENT });
    assert_eq!(read_until_closed(send(address, "GET /hea")), "");
}

#[test]
fn a_connection_ends_with_its_lifetime() {
    let (_server, address, _) = start(Limits { lifetime: Duration::from_millis(20), ..PATIENT });
    assert_eq!(read_until_closed(send(address, "")), "");
}

#[test]
fn idle_connections_make_way() {
    let (_server, address, _) = start(Limits { connections: 2, ..PATIENT });
    let [oldest, _newer] = [send(address, "GET /"), send(address, "GET /")];
    assert_eq!(call(address, "GET /health").0, 200);
    assert_eq!(read_until_closed(oldest), "");
}

#[test]
fn dropping_the_server_closes_its_connections() {
    let (server, address, node) = start(PATIENT);
    let open = send(address, "GET /");
    assert_eq!(call(address, "GET /health").0, 200);
    drop(server);
    assert_eq!(read_until_closed(open), "");
    assert_eq!(Arc::strong_count(&node), 1);
}
