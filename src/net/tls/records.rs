//! One connection's TLS state, without I/O. Its buffers are the caller's, so an idle one has none.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncodeTlsData, UnbufferedStatus};
use rustls::{CommonState, Error};

/// The most plaintext in a record.
pub(super) const RECORD_BYTES: usize = 16 << 10;
/// The most that encrypting adds to a record.
const RECORD_OVERHEAD_BYTES: usize = 29;
/// For the key updates that may go before a record, or the alert that ends a connection.
const SPARE_BYTES: usize = 128;
/// Above any record, and so the limit of a handshake message, such as a chain of certificates.
const MAX_UNFINISHED_BYTES: usize = 20 << 10;

/// Room for `plain` bytes once they are sealed.
pub(super) fn sealed_size(plain: usize) -> usize {
    plain + plain.div_ceil(RECORD_BYTES) * RECORD_OVERHEAD_BYTES + SPARE_BYTES
}

pub(super) enum End {
    Server(UnbufferedServerConnection),
    Client(UnbufferedClientConnection),
}

/// The two ends have the same methods, but no trait.
macro_rules! on_either {
    ($end:expr, $connection:ident => $body:expr) => {
        match $end {
            End::Server($connection) => $body,
            End::Client($connection) => $body,
        }
    };
}

pub(super) struct Records {
    end: End,
    /// The start of a record or handshake message. rustls keeps positions in it between calls.
    unfinished: Vec<u8>,
    /// Records of TLS's own, which must be sent before any that are sealed later.
    control: Vec<u8>,
    is_closed: bool,
    has_failed: bool,
}

/// What one call to rustls came to.
enum Step {
    Again,
    Closed,
    Starved,
}

impl Records {
    pub fn new(end: End) -> Self {
        Self {
            end,
            unfinished: Vec::new(),
            control: Vec::new(),
            is_closed: false,
            has_failed: false,
        }
    }

    pub fn state(&self) -> &CommonState {
        on_either!(&self.end, connection => connection)
    }

    /// Whether the other end has said that it sends no more.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn unfinished(&self) -> &[u8] {
        &self.unfinished
    }

    pub fn take_control(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.control)
    }

    /// What was unfinished, with `more` after it.
    pub fn take_unfinished_with(&mut self, more: &[u8]) -> Vec<u8> {
        let mut input = std::mem::take(&mut self.unfinished);
        input.extend_from_slice(more);
        input
    }

    /// Gives `deliver` the plaintext of each whole record. `input` starts with what was
    /// unfinished. After an error, the control records hold the alert that explains it.
    pub fn open(&mut self, input: &mut [u8], mut deliver: impl FnMut(&[u8])) -> Result<(), Error> {
        let (mut start, mut failure) = (0, None);
        // Once it has failed, rustls is only asked for its alert.
        while failure.is_none() || self.state().wants_write() {
            let (discard, step) = on_either!(&mut self.end, connection => {
                let UnbufferedStatus { discard, state } =
                    connection.process_tls_records(&mut input[start..]);
                (discard, state.and_then(|state| step(state, &mut self.control, &mut deliver)))
            });
            start += discard;
            match step {
                Ok(Step::Again) => {}
                Ok(Step::Closed) => self.is_closed = true,
                Ok(Step::Starved) => break,
                Err(_) if failure.is_some() => break,
                Err(error) => failure = Some(error),
            }
        }
        let rest = &input[start..];
        if failure.is_none() && rest.len() > MAX_UNFINISHED_BYTES {
            failure = Some(Error::PeerSentOversizedRecord);
        }
        self.has_failed |= failure.is_some();
        self.unfinished = if self.has_failed { Vec::new() } else { rest.to_vec() };
        failure.map_or(Ok(()), Err)
    }

    /// Moves as much of `parts` into records in `out` as fits, and returns their length. Short
    /// parts share a record. `None` if the connection can send no more.
    pub fn seal(&mut self, parts: &mut VecDeque<Bytes>, out: &mut [u8]) -> Option<usize> {
        let (mut filled, mut gathered) = (0, Vec::new());
        while let Some(first) = parts.front() {
            let is_enough = first.len() >= RECORD_BYTES || parts.len() == 1;
            let length = match is_enough {
                true => first.len().min(RECORD_BYTES),
                false => length_up_to(parts, RECORD_BYTES),
            };
            if filled + sealed_size(length) > out.len() {
                break;
            }
            if is_enough {
                filled += self.write(Some(&first[..length]), &mut out[filled..])?;
                consume(parts, length, |_| {});
            } else {
                gathered.clear();
                gathered.reserve(length);
                consume(parts, length, |piece| gathered.extend_from_slice(piece));
                filled += self.write(Some(&gathered), &mut out[filled..])?;
            }
        }
        Some(filled)
    }

    /// The last records of a connection: the alert of its failure, or else word of a clean end.
    pub fn farewell(&mut self) -> Vec<u8> {
        let (mut records, mut out) = (self.take_control(), [0; SPARE_BYTES]);
        let length = self.write(None, &mut out).unwrap_or(0);
        records.extend_from_slice(&out[..length]);
        self.has_failed = true;
        records
    }

    /// Encrypts `plain`, or else the end of the stream.
    fn write(&mut self, plain: Option<&[u8]>, out: &mut [u8]) -> Option<usize> {
        if self.has_failed {
            return None;
        }
        on_either!(&mut self.end, connection => {
            match connection.process_tls_records(&mut self.unfinished).state {
                Ok(ConnectionState::WriteTraffic(mut traffic)) => match plain {
                    Some(plain) => traffic.encrypt(plain, out).ok(),
                    None => traffic.queue_close_notify(out).ok(),
                },
                _ => None,
            }
        })
    }
}

fn step<Data>(
    state: ConnectionState<'_, '_, Data>,
    control: &mut Vec<u8>,
    deliver: &mut impl FnMut(&[u8]),
) -> Result<Step, Error> {
    match state {
        ConnectionState::ReadTraffic(mut traffic) => {
            while let Some(record) = traffic.next_record() {
                deliver(record?.payload);
            }
        }
        ConnectionState::EncodeTlsData(data) => encode(data, control),
        ConnectionState::TransmitTlsData(data) => data.done(),
        ConnectionState::PeerClosed => return Ok(Step::Closed),
        _ => return Ok(Step::Starved),
    }
    Ok(Step::Again)
}

fn encode<Data>(mut data: EncodeTlsData<'_, Data>, out: &mut Vec<u8>) {
    if let Err(EncodeError::InsufficientSize(size)) = data.encode(&mut []) {
        let start = out.len();
        out.resize(start + size.required_size, 0);
        data.encode(&mut out[start..]).expect("it has the room that it asked for");
    }
}

/// The length of all of `parts`, or `limit` if that is less.
pub(super) fn length_up_to(parts: &VecDeque<Bytes>, limit: usize) -> usize {
    let add = |sum: usize, part: &Bytes| Some(sum + part.len()).filter(|sum| *sum < limit);
    parts.iter().try_fold(0, add).unwrap_or(limit)
}

/// Removes the first `length` bytes of `parts`, and the empty parts after them.
fn consume(parts: &mut VecDeque<Bytes>, mut length: usize, mut visit: impl FnMut(&[u8])) {
    while let Some(part) = parts.pop_front_if(|part| part.len() <= length) {
        visit(&part);
        length -= part.len();
    }
    if let Some(part) = parts.front_mut() {
        visit(&part[..length]);
        part.advance(length);
    }
}
