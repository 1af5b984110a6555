//! Reads a range of a topic once, as fast as the broker sends it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringmq_record::Offset;

use super::link::Link;
use super::poller::{Poller, Watchdog};
use crate::kafka::{Fetcher, Topic};
use crate::meter::{Measurement, Meter};
use crate::process::Process;
use crate::result::Span;

struct Reader {
    link: Link,
    fetcher: Fetcher,
    /// When the request in flight was sent.
    asked: Option<Duration>,
}

/// The connections share the partitions, and each has one request in flight, as consumers do.
pub fn read_backlog(
    topic: &Topic,
    connections: u32,
    from: &[Offset],
    until: &[Offset],
    broker: &[Process],
) -> Result<Measurement> {
    let mut poller = Poller::new()?;
    let mut readers = Vec::new();
    for leader in &topic.leaders {
        let shares = (connections as usize).div_ceil(topic.leaders.len());
        for share in 0..shares.min(leader.partitions.len()) {
            let partitions: Vec<i32> =
                leader.partitions.iter().copied().skip(share).step_by(shares).collect();
            let fetcher = Fetcher::new(&topic.name, leader, &partitions, from)?;
            let link = Link::over(leader.greet()?, &poller.fd, readers.len())?;
            readers.push(Reader { link, fetcher, asked: None });
        }
    }

    let mut meter = Meter::start("reading", Duration::ZERO, Duration::ZERO, broker)?;
    let (origin, mut watchdog, mut read) = (Instant::now(), Watchdog::default(), 0);
    let ask = |reader: &mut Reader| -> Result<()> {
        if reader.asked.is_none()
            && let Some(frame) = reader.fetcher.next_frame(Some(until))?
        {
            reader.link.queue(frame);
            reader.asked = Some(origin.elapsed());
        }
        Ok(())
    };
    for reader in &mut readers {
        ask(reader)?;
        reader.link.flush(&poller.fd)?;
    }
    while readers.iter().any(|reader| reader.asked.is_some()) {
        poller.wait(None)?;
        meter.advance(origin.elapsed())?;
        watchdog.check(origin.elapsed(), read, true)?;
        for token in poller.ready() {
            let reader = &mut readers[token];
            reader.link.receive(|response, id| {
                if let Some(asked) = reader.asked.take() {
                    meter.time(Span::Fetch, origin.elapsed() - asked, 1);
                }
                reader.fetcher.read_response(response, id, |batch| {
                    // A response may go on beyond the range.
                    let left = until[batch.partition].0 - batch.base.0;
                    read += left.clamp(0, batch.records.into()) as u64;
                    meter.count(batch.records.into(), batch.bytes.len() as u64);
                })
            })?;
            ask(reader)?;
            reader.link.flush(&poller.fd)?;
        }
    }
    let stored = super::records_between(from, until);
    ensure!(read as i64 == stored, "read {read} records from a log of {stored}");
    meter.finish(origin.elapsed())
}
