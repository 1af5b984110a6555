//! Reads one queue's records, and keeps those that it read last for their delivery.

use std::cell::RefCell;
use std::ops::Range;

use ringmq_io::sync::Permit;
use ringmq_record::{Offset, Record};

use super::{Glance, LIFETIME_HEADER, Outcome, PRIORITY_HEADER, QueueError};
use crate::broker::Broker;
use crate::broker::remote::PartitionKey;

/// The most records, and about the most bytes, of one read.
pub const WINDOW: usize = 1024;
const WINDOW_BYTES: usize = 1 << 20;

/// The offsets that a read has covered, and their messages.
type Sighting = (Range<Offset>, Vec<Glance>);

struct Window {
    offsets: Range<Offset>,
    records: Vec<Record>,
    /// `None` if there was no room. Such a window is not kept for later.
    memory: Option<Permit>,
}

impl Window {
    fn sighting(&self) -> Sighting {
        (self.offsets.clone(), self.records.iter().map(glance).collect())
    }
}

pub struct Reader {
    key: PartitionKey,
    window: RefCell<Option<Window>>,
}

fn glance(record: &Record) -> Glance {
    let number = |name: &[u8]| {
        let (_, value) = record.headers.iter().rfind(|(key, _)| key == name)?;
        str::from_utf8(value.as_deref()?).ok()?.parse::<u64>().ok()
    };
    Glance {
        offset: record.offset,
        priority: number(PRIORITY_HEADER).map_or(0, |it| it.try_into().unwrap_or(u8::MAX)),
        bytes: record.value.as_ref().map_or(0, |value| value.len() as u32),
        time: record.timestamp,
        lifetime: number(LIFETIME_HEADER).and_then(|millis| millis.try_into().ok()),
    }
}

pub fn size(record: &Record) -> usize {
    let field =
        |field: &Option<bytes::Bytes>| size_of_val(field) + field.as_ref().map_or(0, |it| it.len());
    let headers =
        record.headers.iter().map(|(name, value)| size_of_val(name) + name.len() + field(value));
    size_of::<Record>() + field(&record.key) + field(&record.value) + headers.sum::<usize>()
}

impl Reader {
    pub fn new(key: PartitionKey) -> Self {
        Self { key, window: RefCell::default() }
    }

    /// Reads some of `offsets`, and keeps their records.
    pub async fn read(&self, broker: &Broker, offsets: Range<Offset>) -> Outcome<Sighting> {
        let (mut window, bytes) = self.fetch(broker, offsets).await?;
        let sighting = window.sighting();
        self.forget();
        window.memory = broker.0.queues.bodies.try_acquire(bytes);
        self.window.replace(Some(window));
        Ok(sighting)
    }

    /// The same for records that are not about to be delivered. What it has kept stays.
    pub async fn skim(&self, broker: &Broker, offsets: Range<Offset>) -> Outcome<Sighting> {
        Ok(self.fetch(broker, offsets).await?.0.sighting())
    }

    /// Also gives the memory that the records take.
    async fn fetch(
        &self,
        broker: &Broker,
        Range { start, end }: Range<Offset>,
    ) -> Outcome<(Window, usize)> {
        let stretch = broker.read_stretch_here(self.key, start).await;
        let mut stretch = stretch.ok_or(QueueError::Unreadable(start))?;
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < WINDOW && bytes < WINDOW_BYTES && stretch.next < end {
            match stretch.take_record(broker).await {
                Ok(Some(record)) if record.offset < end => {
                    bytes += size(&record);
                    records.push(record);
                }
                Err(_) if stretch.next == start => return Err(QueueError::Unreadable(start)),
                _ => break,
            }
        }
        let offsets = Some(start..stretch.next.min(end)).filter(|it| !it.is_empty());
        let offsets = offsets.ok_or(QueueError::Unreadable(start))?;
        Ok((Window { offsets, records, memory: None }, bytes))
    }

    /// The outer `None` says that it has to be read, and the inner that there is no such record.
    pub fn with_record<T>(
        &self,
        offset: Offset,
        look: impl FnOnce(&Record) -> T,
    ) -> Option<Option<T>> {
        let window = self.window.borrow();
        let records = &window.as_ref().filter(|it| it.offsets.contains(&offset))?.records;
        Some(
            records.binary_search_by_key(&offset, |it| it.offset).ok().map(|at| look(&records[at])),
        )
    }

    pub fn is_holding(&self) -> bool {
        self.window.borrow().is_some()
    }

    pub fn forget_unless_paid(&self) {
        self.window.borrow_mut().take_if(|window| window.memory.is_none());
    }

    pub fn forget(&self) {
        self.window.take();
    }
}
