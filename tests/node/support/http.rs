//! An HTTP client that can log in, and what an administrator does with it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::node::{Options, reserve_port};
use super::{Node, PATIENCE, assert_says};

/// Tests look for the last word of these in logs and answers.
pub fn password_of(user: &str) -> String {
    format!("{user}'s: pässword-swordfish")
}

pub fn secret_of(user: &str) -> String {
    format!("{user}-secret-swordfish")
}

#[derive(Clone)]
pub struct Http {
    address: SocketAddr,
    source: Ipv4Addr,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub text: String,
}

impl Response {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        // The node resets a connection whose request it has not read to the end.
        if let Err(error) = stream.read_to_end(&mut bytes) {
            assert!(!bytes.is_empty(), "no response: {error}");
        }
        let whole = String::from_utf8_lossy(&bytes);
        let (head, text) = whole.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.into(), text: text.into() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(self.status < 300, "{self:?}");
        self.json()
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, code: &str, causes: &[&str]) {
        assert_eq!((self.status, &self.json()["code"]), (status, &json!(code)), "{self:?}");
        assert_says(self.json()["message"].as_str().unwrap(), causes);
    }
}

impl Http {
    pub fn new(address: SocketAddr) -> Self {
        let client = Self { address, source: Ipv4Addr::UNSPECIFIED, headers: Vec::new() };
        client.with("Host", address).with("Content-Type", "application/json")
    }

    /// It replaces a header of the same name.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(known, _)| known != name);
        client.headers.push((name.to_owned(), value.to_string()));
        client
    }

    /// As if on another machine, by another loopback address.
    pub fn elsewhere(&self) -> Self {
        Self { source: Ipv4Addr::new(127, 0, 0, 2), ..self.clone() }
    }

    pub fn connect(&self) -> TcpStream {
        let stream = if self.source.is_unspecified() {
            TcpStream::connect(self.address).unwrap()
        } else {
            let (socket, _) = reserve_port(self.source);
            rustix::net::connect(&socket, &self.address).unwrap();
            socket.into()
        };
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    pub fn with_password(&self, user: &str, password: &str) -> Self {
        let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.with("Authorization", format!("Basic {pair}"))
    }

    pub fn as_user(&self, user: &str) -> Self {
        self.with_password(user, &password_of(user))
    }

    /// `request` is a method and a path, which is under `/api/v1/` unless it begins with a slash.
    pub fn call(&self, request: &str, body: Value) -> Response {
        Response::read(self.begin(request, body))
    }

    pub fn begin(&self, request: &str, body: Value) -> TcpStream {
        let (method, path) = request.split_once(' ').unwrap();
        let root = if path.starts_with('/') { "" } else { "/api/v1/" };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut text = format!("{method} {root}{path} HTTP/1.1\r\nConnection: close\r\n");
        text.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        if !text.contains("Content-Length") {
            text += &format!("Content-Length: {}\r\n", body.len());
        }
        let mut stream = self.connect();
        stream.write_all(format!("{text}\r\n{body}").as_bytes()).unwrap();
        stream
    }

    pub fn get(&self, path: &str) -> Response {
        self.call(&format!("GET {path}"), Value::Null)
    }

    /// With its [password](password_of), its [RocketMQ secret](secret_of) and these permissions.
    #[track_caller]
    pub fn add_user(&self, name: &str, permissions: &[&str]) {
        let (password, secret) = (password_of(name), secret_of(name));
        let user = json!({ "name": name, "password": password, "rocketmq_secret": secret });
        self.call("POST users", user).ok();
        self.permit_only(name, permissions);
    }

    /// Replaces a user's ACLs. Each is like `read topic t`, `read group g*` or `alter cluster`.
    #[track_caller]
    pub fn permit_only(&self, user: &str, permissions: &[&str]) {
        let mut old = self.get("acls").ok().as_array().unwrap().clone();
        old.retain(|acl| acl["user"] == user);
        let new = permissions.iter().map(|permission| acl(user, permission)).collect();
        for (request, acls) in [("POST acls/remove", old), ("POST acls", new)] {
            if !acls.is_empty() {
                self.call(request, json!({ "acls": acls })).ok();
            }
        }
    }

    /// Goes through the sets of permissions that lack one of `needs`, and then grants them all.
    #[track_caller]
    pub fn permit_all_but_each(&self, user: &str, needs: &[&str], mut attempt: impl FnMut(&str)) {
        for lacking in needs {
            let others: Vec<_> = needs.iter().copied().filter(|need| need != lacking).collect();
            self.permit_only(user, &others);
            attempt(lacking);
        }
        self.permit_only(user, needs);
    }
}

pub fn acl(user: &str, permission: &str) -> Value {
    let words: Vec<_> = permission.split(' ').collect();
    let name = words.get(2).unwrap_or(&"kafka-cluster");
    let prefix = name.strip_suffix('*').filter(|prefix| !prefix.is_empty());
    json!({
        "user": user, "permission": "allow", "operation": words[0], "resource": words[1],
        "name": prefix.unwrap_or(name), "host": null,
        "pattern": if prefix.is_some() { "prefixed" } else { "literal" },
    })
}

impl Options {
    /// `auth=required`, with the [usual password](password_of) for `admin`.
    pub fn closed(self) -> Self {
        self.set("auth", "required").env("RINGMQ_ADMIN_PASSWORD", password_of("admin"))
    }
}

impl Node {
    pub fn api(&self) -> Http {
        Http::new(self.http())
    }
}
