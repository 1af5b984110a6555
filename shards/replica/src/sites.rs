//! The other stores that this one shares groups with: whether each is alive, and what waits to be
//! sent to it. Groups have no heartbeats of their own, and rely on this.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::Moment;
use ringmq_io::sync::Signal;
use ringmq_record::{BootId, SiteId};

use crate::ReplicationConfig;
use crate::message::{Condition, Message, Packet, Pulse};

/// A frame takes no more messages once it has this much.
const FRAME_BYTES: usize = 1 << 20;
/// What a message counts for without its payloads.
const MESSAGE_BYTES: usize = 256;
/// A site is sent this many signs of life within the timeout.
const PULSES_PER_TIMEOUT: u32 = 8;

/// What groups with a member on a site have to act on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    /// It went silent or restarted, so it leads nothing any more.
    Lost,
    Found,
    /// It has been sound for long enough to be given leadership back.
    Steady,
}

#[derive(Default)]
struct Site {
    /// The newest from its current run, unless it has gone silent.
    pulse: Option<Pulse>,
    /// Counted in this store's ticks, so that a pause here accuses nobody.
    silence: Duration,
    alive_since: Option<Moment>,
    is_steady: bool,
    /// Bounded: Raft sends again what does not fit.
    messages: VecDeque<Message>,
    payloads: VecDeque<Bytes>,
    queued_bytes: usize,
    next_pulse: Moment,
    pulse_is_due: bool,
    has_frame: Rc<Signal>,
}

pub(crate) struct Sites {
    config: ReplicationConfig,
    boot: BootId,
    serial: u64,
    condition: Condition,
    sites: BTreeMap<SiteId, Site>,
    /// Those that have no link yet.
    pub unlinked: Vec<SiteId>,
    pub events: Vec<(SiteId, Event)>,
}

impl Site {
    fn pulse_now(&mut self) {
        self.pulse_is_due = true;
        self.has_frame.notify();
    }
}

impl Sites {
    pub fn new(boot: BootId, config: ReplicationConfig) -> Self {
        let (sites, unlinked, events) = Default::default();
        Self { config, boot, serial: 0, condition: Condition::Sound, sites, unlinked, events }
    }

    pub fn is_empty(&self) -> bool {
        self.sites.is_empty()
    }

    fn site(&mut self, id: SiteId) -> &mut Site {
        self.sites.entry(id).or_insert_with(|| {
            self.unlinked.push(id);
            Site { pulse_is_due: true, ..Site::default() }
        })
    }

    /// Begins to exchange signs of life with a site.
    pub fn watch(&mut self, id: SiteId) {
        self.site(id);
    }

    /// Forgets the silent sites that are not `wanted`.
    pub fn sweep(&mut self, wanted: impl Fn(SiteId) -> bool) {
        self.sites.retain(|&id, site| {
            site.has_frame.notify();
            site.pulse.is_some() || wanted(id)
        });
    }

    pub fn has_silent(&self) -> bool {
        self.sites.values().any(|site| site.pulse.is_none())
    }

    /// Whether it is heard, hears this store, and has a disk that works.
    pub fn is_alive(&self, id: SiteId) -> bool {
        self.sites.get(&id).is_some_and(|site| site.alive_since.is_some())
    }

    pub fn can_lead(&self, id: SiteId) -> bool {
        let pulse = self.sites.get(&id).and_then(|site| site.alive_since.and(site.pulse));
        pulse.is_some_and(|pulse| pulse.condition == Condition::Sound)
    }

    pub fn is_steady(&self, id: SiteId) -> bool {
        self.can_lead(id) && self.sites[&id].is_steady
    }

    /// Whether it is heard and hears this store, which shows that the link to it works.
    pub fn is_in_touch(&self, id: SiteId) -> bool {
        let pulse = self.sites.get(&id).and_then(|site| site.pulse);
        pulse.is_some_and(|pulse| pulse.hears == Some(self.boot))
    }

    pub fn condition(&self) -> Condition {
        self.condition
    }

    pub fn is_stalled(&self) -> bool {
        self.condition == Condition::Stalled
    }

    pub fn set_condition(&mut self, condition: Condition) {
        if std::mem::replace(&mut self.condition, condition) != condition {
            self.sites.values_mut().for_each(Site::pulse_now);
        }
    }

    pub fn heard(&mut self, id: SiteId, pulse: Pulse, now: Moment) {
        match self.site(id).pulse {
            Some(known) if known.boot != pulse.boot => self.silenced(id),
            Some(known) if known.serial > pulse.serial => return,
            _ => {}
        }
        let is_alive = pulse.hears == Some(self.boot) && pulse.condition != Condition::Stalled;
        let site = self.site(id);
        site.silence = Duration::ZERO;
        if site.pulse.replace(pulse).is_none() {
            site.pulse_now();
        }
        self.set_alive(id, is_alive.then_some(now));
    }

    /// Takes a site for dead until it is heard again.
    pub fn silenced(&mut self, id: SiteId) {
        if let Some(site) = self.sites.get_mut(&id) {
            site.pulse = None;
            self.set_alive(id, None);
        }
    }

    fn set_alive(&mut self, id: SiteId, since: Option<Moment>) {
        let site = self.site(id);
        if site.alive_since.is_some() == since.is_some() {
            return;
        }
        (site.alive_since, site.is_steady) = (since, false);
        (site.messages, site.payloads, site.queued_bytes) = Default::default();
        self.events.push((id, if since.is_some() { Event::Found } else { Event::Lost }));
    }

    pub fn tick(&mut self, elapsed: Duration, now: Moment) {
        let mut silent = Vec::new();
        for (&id, site) in &mut self.sites {
            site.silence += elapsed;
            if site.pulse.is_some() && site.silence >= self.config.peer_timeout {
                silent.push(id);
            }
            if let Some((since, delay)) = site.alive_since.zip(self.config.rebalance_after)
                && now.since(since) >= delay
                && !std::mem::replace(&mut site.is_steady, true)
            {
                self.events.push((id, Event::Steady));
            }
            if now >= site.next_pulse {
                site.pulse_now();
            }
        }
        silent.into_iter().for_each(|id| self.silenced(id));
    }

    /// Queues a message, unless the site is dead or too much waits for it.
    pub fn send(&mut self, to: SiteId, message: Message, payloads: impl Iterator<Item = Bytes>) {
        let limit = self.config.queue_bytes * if message.content.payloads() > 0 { 1 } else { 2 };
        let site = self.site(to);
        if site.alive_since.is_none() || site.queued_bytes > limit {
            return;
        }
        if site.messages.is_empty() {
            site.has_frame.notify();
        }
        site.messages.push_back(message);
        site.queued_bytes += MESSAGE_BYTES;
        for payload in payloads {
            site.queued_bytes += payload.len();
            site.payloads.push_back(payload);
        }
    }

    /// Notified when [`Self::take_frame`] may have something new to say.
    pub fn frame_signal(&self, id: SiteId) -> Option<Rc<Signal>> {
        self.sites.get(&id).map(|site| site.has_frame.clone())
    }

    pub fn take_frame(&mut self, id: SiteId, now: Moment) -> Option<Vec<Bytes>> {
        let site = self.sites.get_mut(&id)?;
        if !std::mem::take(&mut site.pulse_is_due) && site.messages.is_empty() {
            return None;
        }
        site.next_pulse = now + self.config.peer_timeout / PULSES_PER_TIMEOUT;
        self.serial += 1;
        let Self { boot, serial, condition, .. } = *self;
        let pulse = Pulse { boot, serial, hears: site.pulse.map(|pulse| pulse.boot), condition };
        let (mut packet, mut bytes) =
            (Packet { pulse, messages: Vec::new(), lengths: Vec::new() }, 0);
        while let Some(message) = site.messages.pop_front_if(|_| bytes < FRAME_BYTES) {
            let first = packet.lengths.len();
            for payload in site.payloads.range(first..first + message.content.payloads()) {
                packet.lengths.push(payload.len() as u32);
                bytes += payload.len();
            }
            bytes += MESSAGE_BYTES;
            packet.messages.push(message);
        }
        site.queued_bytes -= bytes;
        let payloads = site.payloads.drain(..packet.lengths.len());
        Some(packet.into_frame(payloads))
    }
}
