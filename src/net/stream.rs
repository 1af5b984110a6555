//! A socket, with or without TLS.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use ringmq_io::Buffer;
use ringmq_io::ring::Socket;

use super::tls::Session;

pub(super) struct Stream {
    pub socket: Socket,
    /// Boxed, as are its futures, so that plaintext connections do not grow by it.
    tls: Option<Box<Session>>,
}

impl Stream {
    pub fn new(socket: Socket, tls: Option<Session>) -> Self {
        Self { socket, tls: tls.map(Box::new) }
    }

    /// Receives into `buffer[from..]`, and returns how many bytes came: none at the stream's end.
    /// `waits` is called if something has begun to arrive that cannot be given yet.
    pub async fn receive(
        &self,
        buffer: Buffer,
        from: usize,
        waits: impl Fn(),
    ) -> io::Result<(usize, Buffer)> {
        match &self.tls {
            Some(tls) => Box::pin(tls.receive(&self.socket, buffer, from, waits)).await,
            None => {
                let (received, buffer) = self.socket.receive(buffer, from).await;
                Ok((received?, buffer))
            }
        }
    }

    /// Sends some of `parts`, removes what was sent, and returns how many bytes that took.
    pub async fn send(&self, parts: &mut VecDeque<Bytes>) -> io::Result<usize> {
        match &self.tls {
            Some(tls) => Box::pin(tls.send(&self.socket, parts)).await,
            None => self.socket.send(parts).await,
        }
    }

    /// Ends the stream, once what has been sent has arrived.
    pub fn shut_down(&self) {
        self.say_farewell();
        self.socket.shut_down();
    }

    fn say_farewell(&self) {
        if let Some(tls) = &self.tls {
            tls.say_farewell(&self.socket);
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.say_farewell();
    }
}
