//! Messages between shards, over one bounded single-producer queue for each ordered pair.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::sync::{Arc, mpsc};

use futures_lite::future;

use crate::Core;
use crate::ring::Doorbell;
use crate::sync::Signal;

const QUEUE_SLOTS: usize = 256;

/// One shard's ends of all its queues, ready to move to its thread.
pub struct Wiring<T> {
    outgoing: Vec<Outgoing<T>>,
    incoming: Vec<Incoming<T>>,
}

struct Outgoing<T> {
    queue: rtrb::Producer<T>,
    /// Messages that found the queue full. See [`Mailbox::send`] for its bound.
    overflow: VecDeque<T>,
    unannounced: bool,
    wants_room: Arc<AtomicBool>,
    receiver: Doorbell,
}

struct Incoming<T> {
    queue: rtrb::Consumer<T>,
    wants_room: Arc<AtomicBool>,
    sender: Doorbell,
}

/// Connects every shard, given by its doorbell, to every shard.
pub fn mesh<T>(doorbells: &[Doorbell]) -> Vec<Wiring<T>> {
    let mut wirings: Vec<_> =
        doorbells.iter().map(|_| Wiring { outgoing: Vec::new(), incoming: Vec::new() }).collect();
    for (from, sender) in doorbells.iter().enumerate() {
        for (to, receiver) in doorbells.iter().enumerate() {
            let (producer, consumer) = rtrb::RingBuffer::new(QUEUE_SLOTS);
            let wants_room = Arc::new(AtomicBool::new(false));
            wirings[from].outgoing.push(Outgoing {
                queue: producer,
                overflow: VecDeque::new(),
                unannounced: false,
                wants_room: wants_room.clone(),
                receiver: receiver.clone(),
            });
            let sender = sender.clone();
            wirings[to].incoming.push(Incoming { queue: consumer, wants_room, sender });
        }
    }
    wirings
}

impl<T> Outgoing<T> {
    fn move_overflow(&mut self) {
        while !self.queue.is_full()
            && let Some(message) = self.overflow.pop_front()
        {
            assert!(self.queue.push(message).is_ok(), "only this thread fills the queue");
            self.unannounced = true;
        }
    }

    fn flush(&mut self) {
        if !self.overflow.is_empty() {
            // Ask first and look second, so that room made in between is not missed.
            self.wants_room.store(true, SeqCst);
            fence(SeqCst);
            self.move_overflow();
        }
        if std::mem::take(&mut self.unannounced) {
            self.receiver.ring();
        }
    }
}

/// A shard's connection to the others. Messages from one shard to another keep their order.
pub struct Mailbox<T> {
    core: Core,
    outgoing: RefCell<Vec<Outgoing<T>>>,
    incoming: RefCell<Vec<Incoming<T>>>,
    posted: Signal,
    drained: Signal,
}

impl<T> Mailbox<T> {
    pub fn new(core: Core, wiring: Wiring<T>) -> Self {
        let (outgoing, incoming) = (RefCell::new(wiring.outgoing), RefCell::new(wiring.incoming));
        Self { core, outgoing, incoming, posted: Signal::default(), drained: Signal::default() }
    }

    /// Waits until the queue to shard `to` takes another message.
    pub async fn room(&self, to: usize) {
        self.drained.until(|| self.outgoing.borrow()[to].overflow.is_empty()).await;
    }

    /// Sends without waiting. A request waits for [`room`](Self::room) first, and thereby holds
    /// the place of its reply, which must not: so full queues slow senders but cannot deadlock.
    pub fn send(&self, to: usize, message: T) {
        let outgoing = &mut self.outgoing.borrow_mut()[to];
        self.core.statistics().messages_to_shards.add(1);
        outgoing.overflow.push_back(message);
        outgoing.move_overflow();
        outgoing.unannounced = true;
        self.posted.notify();
    }

    /// Delivers arriving messages to `receive`, with their senders, and wakes each receiver once
    /// for all that this shard's runnable tasks sent it. Never returns.
    pub async fn run(&self, mut receive: impl FnMut(usize, T)) {
        loop {
            let rings = self.core.doorbell_rings();
            for (from, incoming) in self.incoming.borrow_mut().iter_mut().enumerate() {
                let arrived = incoming.queue.slots();
                for message in (0..arrived).map_while(|_| incoming.queue.pop().ok()) {
                    receive(from, message);
                }
                if arrived > 0 {
                    fence(SeqCst);
                    if incoming.wants_room.swap(false, SeqCst) {
                        incoming.sender.ring();
                    }
                }
            }
            self.outgoing.borrow_mut().iter_mut().for_each(Outgoing::flush);
            self.drained.notify();
            let posted = || self.outgoing.borrow().iter().any(|outgoing| outgoing.unannounced);
            future::or(self.core.doorbell_after(rings), self.posted.until(posted)).await;
        }
    }
}

/// A bounded queue from threads that are not shards to the shard behind `doorbell`.
pub fn inbox<T>(doorbell: Doorbell, capacity: usize) -> (InboxSender<T>, Inbox<T>) {
    let (sender, receiver) = mpsc::sync_channel(capacity);
    (InboxSender { sender, doorbell }, Inbox(receiver))
}

/// The sending end of an [`inbox`].
pub struct InboxSender<T> {
    sender: mpsc::SyncSender<T>,
    doorbell: Doorbell,
}

impl<T> InboxSender<T> {
    /// Gives the message back if the inbox is full or its shard has stopped.
    pub fn try_send(&self, message: T) -> Result<(), mpsc::TrySendError<T>> {
        self.sender.try_send(message)?;
        self.doorbell.ring();
        Ok(())
    }
}

/// The shard's end of an [`inbox`].
pub struct Inbox<T>(mpsc::Receiver<T>);

impl<T> Inbox<T> {
    pub async fn receive(&self, core: &Core) -> T {
        loop {
            let rings = core.doorbell_rings();
            if let Ok(message) = self.0.try_recv() {
                return message;
            }
            core.doorbell_after(rings).await;
        }
    }
}
