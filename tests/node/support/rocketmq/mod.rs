//! A blocking RocketMQ connection that sends any command in either encoding, or any bytes. It
//! shares no code with the node.

mod command;
mod message;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};

pub use self::command::{Command, Encoding, frame};
pub use self::message::Message;
use super::http::secret_of;
use super::{PATIENCE, socket, wait_for};

/// The ordinal of RocketMQ 5.3.3.
pub const VERSION: i32 = 479;
pub const RESPONSE: i32 = 1;
pub const ONE_WAY: i32 = 2;

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_i32(bytes.len() as i32);
    out.put_slice(bytes);
}

fn take_sized(bytes: &mut Bytes, length_bytes: usize) -> Bytes {
    let length = bytes.get_uint(length_bytes);
    bytes.split_to(length as usize)
}

fn utf8(bytes: Bytes) -> String {
    String::from_utf8_lossy(&bytes).into()
}

/// A connection to a name server or a broker.
pub struct Remoting {
    pub stream: TcpStream,
    next_opaque: i32,
    /// What came while something else was awaited.
    arrived: VecDeque<Command>,
    /// Whether a late answer counts as a broken connection, and not as a failed test.
    gives_up: bool,
    /// The user and the secret that sign every request.
    keys: Option<(String, String)>,
}

/// A request whose response has not been taken.
#[must_use]
pub struct Pending(pub i32);

impl Remoting {
    pub fn connect(address: SocketAddr) -> Self {
        Self { gives_up: false, ..Self::impatient(address, PATIENCE).unwrap() }
    }

    /// For a node that may be dead or hung: its `try_` calls give up after `patience`.
    pub fn impatient(address: SocketAddr, patience: Duration) -> io::Result<Self> {
        Self::over(TcpStream::connect_timeout(&address, patience)?, patience)
    }

    /// Also for the accepting end, where a test plays a name server.
    pub fn over(stream: TcpStream, patience: Duration) -> io::Result<Self> {
        socket::prepare(&stream, patience)?;
        Ok(Self { stream, next_opaque: 1, arrived: VecDeque::new(), gives_up: true, keys: None })
    }

    pub fn signing(self, user: &str, secret: &str) -> Self {
        Self { keys: Some((user.to_owned(), secret.to_owned())), ..self }
    }

    pub fn signing_as(self, user: &str) -> Self {
        self.signing(user, &secret_of(user))
    }

    #[track_caller]
    pub fn call(&mut self, request: Command) -> Command {
        self.try_call(request).expect("the broker hung up")
    }

    /// `None` if the connection broke, as it does when the node is killed.
    pub fn try_call(&mut self, request: Command) -> Option<Command> {
        let pending = self.try_begin(request)?;
        self.try_receive(pending)
    }

    /// Sends a request without waiting. Responses can be taken in any order.
    #[track_caller]
    pub fn begin(&mut self, request: Command) -> Pending {
        self.try_begin(request).expect("the broker hung up")
    }

    pub fn try_begin(&mut self, request: Command) -> Option<Pending> {
        let request = self.keys.iter().fold(request, |it, (user, secret)| it.signed(user, secret));
        let opaque = self.next_opaque;
        self.next_opaque += 1;
        let written = self.stream.write_all(&Command { opaque, ..request }.encode());
        written.ok().map(|()| Pending(opaque))
    }

    #[track_caller]
    pub fn one_way(&mut self, request: Command) {
        let _ = self.begin(Command { flag: request.flag | ONE_WAY, ..request });
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    #[track_caller]
    pub fn receive(&mut self, pending: Pending) -> Command {
        self.try_receive(pending).expect("the broker hung up")
    }

    pub fn try_receive(&mut self, Pending(opaque): Pending) -> Option<Command> {
        self.take(|it| it.flag & RESPONSE != 0 && it.opaque == opaque)
    }

    /// Waits for the other end's next request with this code.
    #[track_caller]
    pub fn request(&mut self, code: i32) -> Command {
        self.try_request(code).expect("the broker hung up")
    }

    pub fn try_request(&mut self, code: i32) -> Option<Command> {
        self.take(|it| it.flag & RESPONSE == 0 && it.code == code)
    }

    /// Takes all that has arrived and was not asked for, without waiting.
    pub fn drain(&mut self) -> Vec<Command> {
        while let Some(command) =
            socket::has_input(&self.stream).then(|| self.read_command()).flatten()
        {
            self.arrived.push_back(command);
        }
        self.arrived.drain(..).collect()
    }

    pub fn answer(&mut self, request: &Command, response: Command) {
        self.send_bytes(&Command { opaque: request.opaque, flag: RESPONSE, ..response }.encode());
    }

    /// The first command, kept or yet to come, that is wanted. `None` once the broker has hung up.
    pub fn take(&mut self, is_wanted: impl Fn(&Command) -> bool) -> Option<Command> {
        if let Some(at) = self.arrived.iter().position(&is_wanted) {
            return self.arrived.remove(at);
        }
        loop {
            match self.read_command()? {
                command if is_wanted(&command) => return Some(command),
                other => self.arrived.push_back(other),
            }
        }
    }

    #[track_caller]
    pub fn assert_hung_up(&mut self) {
        assert_eq!(self.read_command(), None, "the broker answered instead of hanging up");
    }

    /// The response, which must report success.
    #[track_caller]
    pub fn send(&mut self, topic: &str, queue: i32, message: &Message) -> Command {
        self.call(Command::send(topic, queue, message)).ok()
    }

    /// Every message that a queue holds now, read as the group `readers`.
    #[track_caller]
    pub fn messages(&mut self, topic: &str, queue: i32) -> Vec<Message> {
        let (mut messages, mut offset) = (Vec::new(), 0);
        loop {
            let response = self.call(Command::pull("readers", topic, queue, offset));
            match response.code {
                19 => return messages,
                0 | 20 | 21 => messages.extend(response.messages()),
                _ => panic!("cannot pull: {response:?}"),
            }
            offset = response.field("nextBeginOffset");
        }
    }

    /// Their bodies.
    #[track_caller]
    pub fn texts(&mut self, topic: &str, queue: i32) -> Vec<String> {
        self.messages(topic, queue).iter().map(Message::text).collect()
    }

    /// Waits until the topic exists and the queue holds at least `count` messages.
    #[track_caller]
    pub fn wait_for_messages(&mut self, topic: &str, queue: i32, count: usize) -> Vec<Message> {
        wait_for(&format!("{count} messages in {topic}"), || {
            let exists = self.call(Command::pull("readers", topic, queue, 0)).code != 17;
            exists.then(|| self.messages(topic, queue)).filter(|found| found.len() >= count)
        })
    }

    fn read_command(&mut self) -> Option<Command> {
        socket::read_frame(&self.stream, self.gives_up).map(Command::decode)
    }
}
