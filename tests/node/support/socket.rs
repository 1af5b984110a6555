//! What the raw clients share of a TCP stream.

use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::PATIENCE;

pub fn prepare(stream: &TcpStream, patience: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))
}

/// Whether bytes, or the end of the stream, are waiting to be read.
pub fn has_input(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    let peeked = stream.peek(&mut [0]);
    stream.set_nonblocking(false).unwrap();
    !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// The next frame without its length. `None` once the other end has hung up, and after any other
/// failure if the client `gives_up`.
pub fn read_frame(mut stream: &TcpStream, gives_up: bool) -> Option<Bytes> {
    let mut read = |length| {
        let mut bytes = vec![0; length];
        match stream.read_exact(&mut bytes).map_err(|error| error.kind()) {
            Ok(()) => Some(Bytes::from(bytes)),
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => None,
            Err(_) if gives_up => None,
            Err(ErrorKind::WouldBlock) => panic!("nothing came in {PATIENCE:?}"),
            Err(other) => panic!("cannot read a frame: {other}"),
        }
    };
    let length = read(4)?.get_i32();
    read(usize::try_from(length).unwrap())
}
