//! Lines of input, which can be waited for with a deadline.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const BUFFER_BYTES: usize = 256 << 10;
/// No node takes a larger request.
const MAX_LINE_BYTES: usize = 64 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const UTF_16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

pub enum Next {
    Line(Vec<u8>),
    NotYet,
    End,
}

pub struct Lines {
    input: BufReader<File>,
    /// Whether carriage returns and a byte-order mark are data.
    is_raw: bool,
    partial: Vec<u8>,
    is_first: bool,
    has_ended: bool,
}

impl Lines {
    pub fn new(input: File, is_raw: bool) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        Self { input, is_raw, partial: Vec::new(), is_first: true, has_ended: false }
    }

    /// The next line, without its ending. The last needs none.
    pub fn next(&mut self, deadline: Option<Instant>) -> io::Result<Next> {
        while !self.has_ended {
            if self.input.buffer().is_empty() && !self.is_readable_by(deadline)? {
                return Ok(Next::NotYet);
            }
            let mut available = match self.input.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            };
            let taken = available.read_until(b'\n', &mut self.partial)?;
            self.input.consume(taken);
            self.has_ended = taken == 0;
            if self.partial.len() > MAX_LINE_BYTES {
                return Err(io::Error::other("a line is longer than 64MiB"));
            }
            if self.partial.ends_with(b"\n") || self.has_ended {
                return self.take_line();
            }
        }
        Ok(Next::End)
    }

    fn take_line(&mut self) -> io::Result<Next> {
        let mut line = std::mem::take(&mut self.partial);
        if std::mem::take(&mut self.is_first) && !self.is_raw {
            if UTF_16_MARKS.iter().any(|mark| line.starts_with(mark)) {
                let advice = "it looks like UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`, \
                              or send its bytes with --raw";
                return Err(io::Error::other(advice));
            }
            if line.ends_with(b"\r") && line[..line.len() - 1].contains(&b'\r') {
                let advice = "its lines end in carriage returns alone; convert it with \
                              `tr '\\r' '\\n'`, or send it as one message with --raw";
                return Err(io::Error::other(advice));
            }
            if line.starts_with(BYTE_ORDER_MARK) {
                line.drain(..BYTE_ORDER_MARK.len());
            }
        }
        if line.is_empty() {
            return Ok(Next::End);
        }
        if line.pop_if(|last| *last == b'\n').is_some() && !self.is_raw {
            line.pop_if(|last| *last == b'\r');
        }
        Ok(Next::Line(line))
    }

    fn is_readable_by(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.map(Timespec::try_from).transpose().map_err(io::Error::other)?;
        let mut watched = [PollFd::new(self.input.get_ref(), PollFlags::IN)];
        Ok(rustix::io::retry_on_intr(|| poll(&mut watched, left.as_ref()))? > 0)
    }
}
