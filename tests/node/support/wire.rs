//! A blocking Kafka connection that sends any request at any version, or any bytes.

use std::io::{self, Write};
use std::marker::PhantomData;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::{PATIENCE, socket};

pub struct Client {
    pub stream: TcpStream,
    next_correlation_id: i32,
    /// Whether a late answer counts as a broken connection, and not as a failed test.
    gives_up: bool,
}

/// A request whose response has not been read.
#[must_use]
pub struct Pending<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        Self { gives_up: false, ..Self::impatient(address, PATIENCE).unwrap() }
    }

    /// For a node that may be dead or hung: its `try_` calls give up after `patience`.
    pub fn impatient(address: SocketAddr, patience: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, patience)?;
        socket::prepare(&stream, patience)?;
        Ok(Self { stream, next_correlation_id: 1, gives_up: true })
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send(version, request);
        self.receive(pending)
    }

    /// `None` if the connection broke, as it does when the node is killed.
    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        let pending = self.try_send(version, request)?;
        self.try_receive(pending)
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        self.try_send(version, request).expect("the broker hung up")
    }

    pub fn try_send<R: Request>(&mut self, version: i16, request: &R) -> Option<Pending<R>> {
        let mut bytes = Vec::new();
        let pending = self.queue(&mut bytes, version, request);
        self.stream.write_all(&bytes).ok().map(|()| pending)
    }

    /// Appends a request to `bytes`, so that several can leave in one [`Self::send_bytes`].
    pub fn queue<R: Request>(
        &mut self,
        bytes: &mut Vec<u8>,
        version: i16,
        request: &R,
    ) -> Pending<R> {
        let correlation_id = self.next_correlation_id;
        self.next_correlation_id += 1;
        let mut payload =
            request_header(R::KEY, version, correlation_id, R::header_version(version));
        request.encode(&mut payload, version).unwrap();
        bytes.extend(frame(&payload));
        Pending { correlation_id, version, request: PhantomData }
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> R::Response {
        self.try_receive(pending).expect("the broker hung up")
    }

    pub fn try_receive<R: Request>(&mut self, pending: Pending<R>) -> Option<R::Response> {
        let mut payload = self.receive_frame()?;
        let header_version = R::Response::header_version(pending.version);
        let header = ResponseHeader::decode(&mut payload, header_version).unwrap();
        assert_eq!(header.correlation_id, pending.correlation_id, "a response is out of order");
        let response = R::Response::decode(&mut payload, pending.version).unwrap();
        assert_eq!(payload.remaining(), 0, "bytes follow response {} v{}", R::KEY, pending.version);
        Some(response)
    }

    /// The next frame without its length, or `None` once the broker has hung up.
    pub fn receive_frame(&mut self) -> Option<Bytes> {
        socket::read_frame(&self.stream, self.gives_up)
    }

    #[track_caller]
    pub fn assert_hung_up(&mut self) {
        assert_eq!(self.receive_frame(), None, "the broker answered instead of hanging up");
    }

    /// Whether a response, or the end of the stream, is waiting to be read.
    pub fn has_input(&self) -> bool {
        socket::has_input(&self.stream)
    }
}

pub fn request_header(key: i16, version: i16, correlation_id: i32, header_version: i16) -> Vec<u8> {
    let mut bytes = Vec::new();
    RequestHeader::default()
        .with_request_api_key(key)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some("tests".into()))
        .encode(&mut bytes, header_version)
        .unwrap();
    bytes
}

/// A whole request without its length.
pub fn encode_request<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let mut payload = request_header(R::KEY, version, 0, R::header_version(version));
    request.encode(&mut payload, version).unwrap();
    payload
}

/// Puts the length in front.
pub fn frame(payload: &[u8]) -> Vec<u8> {
    [&i32::try_from(payload.len()).unwrap().to_be_bytes(), payload].concat()
}
