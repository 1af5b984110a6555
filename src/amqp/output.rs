//! What waits to be sent on a connection. All that has gathered leaves in one send.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use bytes::Bytes;
use ringmq_io::sync::{Budget, Permit, Signal};

use super::wire::{
    ContentHeader, FRAME_END, FrameHead, FrameKind, Method, Properties, put_frame, put_method,
};
use crate::net::Connection;

/// Deliveries pause while this much waits behind the send that is under way.
const BATCH_BYTES: usize = 128 << 10;
/// And reading while this much does.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// A shorter body is cheaper to copy than to send as a part of its own.
const MIN_SEPARATE_BYTES: usize = 4096;
const SPARE_BYTES: usize = BATCH_BYTES + 2 * MIN_SEPARATE_BYTES;
const MAX_SPARES: usize = 4;

/// A shard's buffers for deliveries, so that an idle connection has none and a busy one allocates none.
#[derive(Default)]
pub struct Spares(RefCell<Vec<Vec<u8>>>);

#[derive(Default)]
struct Queued {
    frames: Vec<u8>,
    /// Each with its place in `frames`.
    bodies: Vec<(usize, Bytes)>,
    body_bytes: usize,
}

pub struct Output {
    queued: RefCell<Queued>,
    /// The bytes of the send that is under way.
    sending: Cell<usize>,
    budget: Budget,
    memory: RefCell<Permit>,
    max_payload_bytes: usize,
    /// Nothing may follow a connection's close.
    is_muted: Cell<bool>,
    is_broken: Cell<bool>,
    pub has_spoken: Cell<bool>,
    filled: Signal,
    emptied: Signal,
}

impl Queued {
    fn bytes(&self) -> usize {
        self.frames.len() + self.body_bytes
    }

    fn held_bytes(&self) -> usize {
        self.frames.capacity() + self.body_bytes
    }
}

impl Output {
    pub fn new(budget: &Budget, max_payload_bytes: usize) -> Self {
        Self {
            queued: RefCell::default(),
            sending: Cell::new(0),
            budget: budget.clone(),
            memory: budget.overdraw(0).into(),
            max_payload_bytes,
            is_muted: Cell::new(false),
            is_broken: Cell::new(false),
            has_spoken: Cell::new(false),
            filled: Signal::default(),
            emptied: Signal::default(),
        }
    }

    fn add(&self, add: impl FnOnce(&mut Queued)) {
        if self.is_muted.get() || self.is_broken.get() {
            return;
        }
        let queued = &mut *self.queued.borrow_mut();
        if queued.frames.is_empty() {
            self.has_spoken.set(true);
            self.filled.notify();
        }
        add(queued);
        self.memory.borrow_mut().resize(self.sending.get() + queued.held_bytes());
    }

    pub fn frames(&self, put: impl FnOnce(&mut Vec<u8>)) {
        self.add(|queued| put(&mut queued.frames));
    }

    /// Nothing is sent after these but other last words.
    pub fn last_words(&self, put: impl FnOnce(&mut Vec<u8>)) {
        self.is_muted.set(false);
        self.frames(put);
        self.is_muted.set(true);
    }

    pub fn method(&self, channel: u16, method: Method<'_>) {
        self.frames(|out| put_method(out, channel, method));
    }

    pub fn content(
        &self,
        channel: u16,
        method: Method<'_>,
        properties: &Properties<'_>,
        body: &Bytes,
    ) {
        self.add(|Queued { frames, bodies, body_bytes }| {
            put_method(frames, channel, method);
            let header = |out: &mut Vec<u8>| ContentHeader::encode(body.len(), properties, out);
            put_frame(frames, FrameKind::Header, channel, header);
            for part in body.chunks(self.max_payload_bytes) {
                let head = FrameHead { kind: FrameKind::Body, channel, length: part.len() };
                frames.extend_from_slice(&head.encode());
                if body.len() < MIN_SEPARATE_BYTES {
                    frames.extend_from_slice(part);
                } else {
                    bodies.push((frames.len(), body.slice_ref(part)));
                    *body_bytes += part.len();
                }
                frames.push(FRAME_END);
            }
        });
    }

    /// Call it before each delivery. It takes a wide buffer once there are more than a few.
    pub fn widen(&self, spares: &Spares) {
        let frames = &mut self.queued.borrow_mut().frames;
        if frames.len() >= MIN_SEPARATE_BYTES && frames.capacity() < SPARE_BYTES {
            let fresh =
                || (frames.len() >= BATCH_BYTES / 4).then(|| Vec::with_capacity(SPARE_BYTES));
            if let Some(mut wide) = spares.0.borrow_mut().pop().or_else(fresh) {
                wide.extend_from_slice(frames);
                *frames = wide;
            }
        }
    }

    pub fn takes_deliveries(&self) -> bool {
        self.queued.borrow().bytes() < BATCH_BYTES
    }

    pub fn is_congested(&self) -> bool {
        self.queued.borrow().bytes() >= MAX_QUEUED_BYTES
    }

    pub async fn until_room_for_deliveries(&self) {
        self.emptied.until(|| self.takes_deliveries()).await;
        drop(self.budget.acquire(1).await);
    }

    /// Large bodies do not count: a client may have to finish writing before it reads one.
    pub async fn until_room_for_answers(&self) {
        self.emptied.until(|| self.queued.borrow().frames.len() < MAX_QUEUED_BYTES).await;
    }

    pub async fn until_sent(&self) {
        self.emptied.until(|| self.sending.get() + self.queued.borrow().bytes() == 0).await;
    }

    pub async fn send_forever(&self, connection: &Connection, spares: &Spares) {
        let mut parts = VecDeque::new();
        loop {
            self.filled.until(|| self.queued.borrow().bytes() > 0).await;
            let queued = self.queued.take();
            self.sending.set(queued.held_bytes());
            self.emptied.notify();
            let (frames, mut from) = (Bytes::from(queued.frames), 0);
            for (place, body) in queued.bodies {
                parts.extend([frames.slice(from..place), body]);
                from = place;
            }
            parts.push_back(frames.slice(from..));
            if connection.send(&mut parts).await.is_err() {
                self.is_broken.set(true);
                self.queued.take();
                parts.clear();
                connection.hang_up();
            }
            parts.shrink_to(4);
            spares.keep(frames);
            self.sending.set(0);
            self.memory.borrow_mut().resize(self.queued.borrow().held_bytes());
            self.emptied.notify();
        }
    }
}

impl Spares {
    fn keep(&self, frames: Bytes) {
        let spares = &mut *self.0.borrow_mut();
        if spares.len() < MAX_SPARES && frames.len() >= MIN_SEPARATE_BYTES && frames.is_unique() {
            let mut buffer = Vec::from(frames);
            buffer.clear();
            spares.extend((buffer.capacity() == SPARE_BYTES).then_some(buffer));
        }
    }
}
