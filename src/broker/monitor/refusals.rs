//! Counts of what was refused for lack of a login or a permission. Any thread may refuse, and no
//! request that is served comes this way.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::broker::access::Protocol;

const PROTOCOLS: [Protocol; 4] =
    [Protocol::Kafka, Protocol::RocketMq, Protocol::Amqp, Protocol::Http];

/// All that the audit log is told of, logins included.
pub static REFUSALS: Refusals = Refusals::new();
pub static REFUSED_LOGINS: Refusals = Refusals::new();

pub struct Refusals([AtomicU64; PROTOCOLS.len()]);

impl Refusals {
    const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    pub fn count(&self, protocol: Protocol) {
        self.0[protocol as usize].fetch_add(1, Relaxed);
    }

    pub fn by_protocol(&self) -> [(Protocol, u64); PROTOCOLS.len()] {
        PROTOCOLS.map(|protocol| (protocol, self.0[protocol as usize].load(Relaxed)))
    }
}
