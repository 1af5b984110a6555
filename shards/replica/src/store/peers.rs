//! The store among its peers: the frames that come and go, and the tick that awake groups share.

use std::collections::BTreeSet;
use std::iter::empty;
use std::time::Duration;

use bytes::Bytes;
use ringmq_io::Moment;
use ringmq_log::Ticket;
use ringmq_record::{ReplicaId, SiteId};

use super::transfer::Wanted;
use super::{Store, StoreConfig};
use crate::group::Peer;
use crate::message::{Condition, Content, MalformedFrame, Message, Packet};
use crate::replica::Replica;

const TICK: Duration = Duration::from_millis(50);
/// Urgent work does not bring ticks closer together than this.
const SHORTEST_TICK: Duration = Duration::from_millis(2);
/// Groups that wake together, as after a failure, are served at this pace.
const GROUPS_PER_SECOND: f64 = 40_000.0;
/// A disk has stalled after this many peer timeouts without a completed sync.
const STALL_TIMEOUTS: u32 = 3;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Sizes and intervals of one store's replication.
#[derive(Clone, Copy, Debug)]
pub struct ReplicationConfig {
    /// A site that is silent for this long is taken for dead.
    pub peer_timeout: Duration,
    /// A follower that has not caught up for this long is out of sync.
    pub max_lag: Duration,
    /// A preferred leader takes over once its site has been alive for this long.
    pub rebalance_after: Option<Duration>,
    /// Whether followers are told of each commit at once, for those who read from them.
    pub announces_commits: bool,
    /// For the entries that leaders keep for their followers.
    pub entry_bytes: usize,
    /// What may wait to be sent to one site, and what a follower lets wait for its disk.
    pub queue_bytes: usize,
    /// How fast replicas that are moved here are copied.
    pub transfer_bytes_per_second: usize,
    /// An abort marker lists the earlier ones once there are this many.
    pub aborts_per_page: usize,
}

impl ReplicationConfig {
    /// For a log with `pool_bytes` of its shard's pool. The tail cache gives way to all of this.
    pub fn new(pool_bytes: usize) -> Self {
        Self {
            peer_timeout: Duration::from_secs(1),
            max_lag: Duration::from_secs(30),
            rebalance_after: Some(Duration::from_secs(5)),
            announces_commits: false,
            entry_bytes: pool_bytes / 8,
            queue_bytes: pool_bytes / 12,
            transfer_bytes_per_second: 64 << 20,
            aborts_per_page: 128,
        }
    }
}

impl Store {
    /// Waits for a site that the owner is to carry frames to, until it is forgotten.
    pub async fn next_site(&self) -> SiteId {
        self.0.for_owner.until_some(|| self.0.sites.borrow_mut().unlinked.pop()).await
    }

    /// Waits for the parts of the next frame for a site. `None` once the site is forgotten.
    pub async fn next_frame(&self, to: SiteId) -> Option<Vec<Bytes>> {
        let signal = self.0.sites.borrow().frame_signal(to)?;
        let next = || {
            let sites = &mut self.0.sites.borrow_mut();
            let frame = sites.take_frame(to, self.io().now());
            if frame.is_some() || sites.frame_signal(to).is_none() { Some(frame) } else { None }
        };
        signal.until_some(next).await
    }

    /// Whether the store still wants frames carried to a site.
    pub fn knows_site(&self, site: SiteId) -> bool {
        self.0.sites.borrow().frame_signal(site).is_some()
    }

    /// Whether frames get through to a site, and back.
    pub fn is_in_touch(&self, site: SiteId) -> bool {
        self.0.sites.borrow().is_in_touch(site)
    }

    /// Whether a site is in touch, and its disk works.
    pub fn is_alive(&self, site: SiteId) -> bool {
        self.0.sites.borrow().is_alive(site)
    }

    /// How many groups are not asleep.
    pub fn awake_groups(&self) -> usize {
        self.0.agenda.borrow().awake.len()
    }

    /// Says that a site's process has hung up, which spares the wait for its silence.
    pub fn disconnected(&self, site: SiteId) {
        self.0.sites.borrow_mut().silenced(site);
        self.act_on_site_events();
    }

    /// Waits briefly for the disk, so that a leader is slowed by its link and need not send again.
    pub async fn until_receptive(&self) {
        let (io, log) = (self.io(), self.log());
        if log.queued_bytes() >= self.0.config.replication.queue_bytes / 2 {
            io.before(io.now() + TICK, log.progress_beyond(log.progress())).await;
        }
    }

    pub fn receive(&self, site: SiteId, frame: &Bytes) -> Result<(), MalformedFrame> {
        let (packet, payloads) = Packet::from_frame(frame)?;
        let (is_new, is_alive) = {
            let sites = &mut self.0.sites.borrow_mut();
            sites.heard(site, packet.pulse, self.io().now());
            (!sites.unlinked.is_empty(), sites.is_alive(site))
        };
        if is_new {
            self.0.for_owner.notify();
            self.0.prod.notify();
        }
        self.act_on_site_events();
        // A leader on a dead site would never be given up, and a log that is fed would never stop.
        if !is_alive || self.log().is_stopping() {
            return Ok(());
        }
        let mut payloads = &payloads[..];
        for Message { from, to, content } in packet.messages {
            let own;
            (own, payloads) = payloads.split_at(content.payloads());
            self.deliver(Peer { replica: from, site }, to, content, own);
        }
        Ok(())
    }

    fn deliver(&self, from: Peer, to: ReplicaId, content: Content, payloads: &[Bytes]) {
        match content {
            Content::Pull { id, from: offset, end, max_bytes } => {
                self.serve_pull(
                    to,
                    from,
                    id,
                    Wanted { from: offset, end, max_bytes: max_bytes as usize },
                );
            }
            Content::Pulled { id, chunk } => self.0.transfers.arrived(id, chunk, payloads),
            content => {
                let is_seeking = matches!(content, Content::Seek);
                let taken = self.drive(to, |replica, cx| {
                    replica
                        .listens_to(from.replica)
                        .then(|| replica.receive(from, content, payloads, cx))
                });
                if is_seeking && taken.flatten().is_none() {
                    let answer =
                        Message { from: to, to: from.replica, content: Content::NotLeading };
                    self.0.sites.borrow_mut().send(from.site, answer, empty());
                }
            }
        }
    }

    fn act_on_site_events(&self) {
        let events = std::mem::take(&mut self.0.sites.borrow_mut().events);
        for (site, event) in events {
            for (id, ()) in self.select(|replica| replica.has_member_on(site).then_some(())) {
                self.drive(id, |replica, cx| replica.site_changed(site, event, cx));
            }
        }
    }

    pub(super) fn update_condition(&self, is_stalled: bool) {
        let condition = match (is_stalled, self.0.is_leaving.get()) {
            (true, _) => Condition::Stalled,
            (_, true) => Condition::Leaving,
            _ => Condition::Sound,
        };
        let was_stalled = self.0.sites.borrow().is_stalled();
        self.0.sites.borrow_mut().set_condition(condition);
        if is_stalled != was_stalled && !self.0.sites.borrow().is_empty() {
            let directory = self.log().directory();
            match is_stalled {
                true => tracing::error!("{directory:?} takes no writes: other nodes will lead"),
                false => tracing::info!("{directory:?} takes writes again"),
            }
            for id in self.select(|_| Some(())).into_iter().map(|(id, ())| id) {
                self.drive(id, Replica::wake);
            }
        }
    }

    pub(super) async fn tick_forever(self) {
        let (io, shared) = (self.io(), &*self.0);
        let StoreConfig { log, replication, .. } = shared.config;
        let stall_limit =
            replication.peer_timeout * STALL_TIMEOUTS + log.sync_interval + log.linger;
        let (mut last_tick, mut next_sweep) = (io.now(), io.now() + SWEEP_INTERVAL);
        let (mut durable, mut stalled_for) = (Ticket::default(), Duration::ZERO);
        loop {
            let has_work = || self.awake_groups() > 0 || !shared.sites.borrow().is_empty();
            shared.prod.until(has_work).await;
            io.sleep_until(last_tick + SHORTEST_TICK).await;
            io.before(last_tick + TICK, shared.prod.until(|| shared.agenda.borrow().is_urgent))
                .await;
            shared.agenda.borrow_mut().is_urgent = false;

            let now = io.now();
            let elapsed = now.since(std::mem::replace(&mut last_tick, now)).min(2 * TICK);
            let has_moved = std::mem::replace(&mut durable, self.log().progress().1) != durable;
            let is_stuck = !has_moved && durable < self.log().last_ticket();
            stalled_for = if is_stuck { stalled_for + elapsed } else { Duration::ZERO };
            self.update_condition(stalled_for >= stall_limit);
            shared.sites.borrow_mut().tick(elapsed, now);
            self.act_on_site_events();
            self.sweep_sites(&mut next_sweep, now);

            let allowed = (elapsed.as_secs_f64() * GROUPS_PER_SECOND) as usize;
            let due: Vec<_> = {
                let awake = &mut shared.agenda.borrow_mut().awake;
                awake.drain(..allowed.min(awake.len())).collect()
            };
            for id in due {
                self.drive(id, Replica::tick);
                io.share_time().await;
            }
        }
    }

    fn sweep_sites(&self, next_sweep: &mut Moment, now: Moment) {
        if now < *next_sweep || !self.0.sites.borrow().has_silent() {
            return;
        }
        *next_sweep = now + SWEEP_INTERVAL;
        let mut wanted = BTreeSet::new();
        self.update_each(|_, replica| {
            wanted.extend(replica.state.membership.members.iter().map(|member| member.site));
        });
        self.0.sites.borrow_mut().sweep(|site| wanted.contains(&site));
    }
}
