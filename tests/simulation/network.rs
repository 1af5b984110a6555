//! Links that lose, delay, double and reorder frames, and that can be cut in one direction.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use ringmq::config::Endpoint;
use ringmq::net::peer::{Dialer, Link, Transfer};
use ringmq_io::sync::Signal;
use ringmq_io::{Io, Moment, Pending};
use ringmq_record::SiteId;

/// A machine's number, which is also its port.
pub type Host = usize;

type Listener = Box<dyn Fn(Box<dyn Link>)>;

pub fn endpoint(host: Host) -> Endpoint {
    Endpoint { host: "node".to_owned(), port: host as u16 + 1 }
}

#[derive(Clone, Copy, Default)]
pub struct Weather {
    pub latency: Duration,
    /// The chance of each of a loss, a duplicate and a long delay.
    pub trouble: f64,
}

pub struct Network {
    /// Of a machine that never stops.
    io: Io,
    random: RefCell<Rng>,
    pub weather: Cell<Weather>,
    /// From and to.
    pub cuts: RefCell<BTreeSet<(Host, Host)>>,
    listeners: RefCell<BTreeMap<Host, Listener>>,
    /// Hosts without power, which do not even refuse.
    dark: RefCell<BTreeSet<Host>>,
    pipes: RefCell<Vec<Weak<Pipe>>>,
}

/// One direction of a link.
struct Pipe {
    from: Host,
    to: Host,
    /// By their time of arrival. `None` is the end.
    frames: RefCell<BTreeMap<(Moment, u64), Option<Bytes>>>,
    sent: Cell<u64>,
    last_arrival: Cell<Moment>,
    /// Only replication is built to take frames twice and out of order.
    is_unordered: bool,
    is_ended: Cell<bool>,
    changed: Signal,
}

struct End {
    network: Rc<Network>,
    outgoing: Rc<Pipe>,
    incoming: Rc<Pipe>,
}

impl Network {
    pub fn new(io: Io, random: Rng) -> Rc<Self> {
        let (weather, cuts, listeners, dark, pipes) = Default::default();
        Rc::new(Self { io, random: random.into(), weather, cuts, listeners, dark, pipes })
    }

    pub fn listen(&self, host: Host, accept: impl Fn(Box<dyn Link>) + 'static) {
        self.listeners.borrow_mut().insert(host, Box::new(accept));
    }

    pub fn power_on(&self, host: Host) {
        self.dark.borrow_mut().remove(&host);
    }

    /// Ends a host's links. The other ends are told only if it `has_power`.
    pub fn hang_up(&self, host: Host, has_power: bool) {
        self.dark.borrow_mut().extend((!has_power).then_some(host));
        let listener = self.listeners.borrow_mut().remove(&host);
        drop(listener);
        self.pipes.borrow_mut().retain(|pipe| pipe.strong_count() > 0);
        for pipe in self.pipes.borrow().iter().filter_map(Weak::upgrade) {
            if pipe.from == host {
                self.carry(&pipe, None);
            }
        }
    }

    fn is_cut(&self, from: Host, to: Host) -> bool {
        self.cuts.borrow().contains(&(from, to)) || self.dark.borrow().contains(&from)
    }

    pub fn latency(&self) -> Duration {
        self.weather.get().latency.mul_f64(self.random.borrow_mut().f64())
    }

    fn has_trouble(&self) -> bool {
        self.random.borrow_mut().f64() < self.weather.get().trouble
    }

    fn carry(&self, pipe: &Pipe, frame: Option<Bytes>) {
        let is_ended = pipe.is_ended.replace(pipe.is_ended.get() || frame.is_none());
        if is_ended || self.is_cut(pipe.from, pipe.to) || frame.is_some() && self.has_trouble() {
            return;
        }
        let is_free = pipe.is_unordered && pipe.sent.get() > 0;
        for _ in 0..1 + usize::from(is_free && self.has_trouble()) {
            let extra = if self.has_trouble() { self.random.borrow_mut().u64(..600) } else { 0 };
            let mut arrival = self.io.now() + self.latency() + Duration::from_millis(extra);
            if extra == 0 || !is_free {
                arrival = arrival.max(pipe.last_arrival.get());
                pipe.last_arrival.set(arrival);
            }
            pipe.frames
                .borrow_mut()
                .insert((arrival, pipe.sent.replace(pipe.sent.get() + 1)), frame.clone());
        }
        pipe.changed.notify();
    }

    async fn connect(
        self: Rc<Self>,
        from: Host,
        to: Host,
        is_unordered: bool,
    ) -> io::Result<Box<dyn Link>> {
        self.io.sleep(self.latency()).await;
        if self.is_cut(from, to) || self.is_cut(to, from) {
            return std::future::pending().await;
        }
        let pipe = |from, to| {
            let (frames, sent, last_arrival, is_ended, changed) = Default::default();
            let pipe = Rc::new(Pipe {
                from,
                to,
                frames,
                sent,
                last_arrival,
                is_unordered,
                is_ended,
                changed,
            });
            self.pipes.borrow_mut().push(Rc::downgrade(&pipe));
            pipe
        };
        let listeners = self.listeners.borrow();
        let accept = listeners.get(&to).ok_or(ErrorKind::ConnectionRefused)?;
        let (there, back) = (pipe(from, to), pipe(to, from));
        accept(Box::new(End {
            network: self.clone(),
            outgoing: back.clone(),
            incoming: there.clone(),
        }));
        Ok(Box::new(End { network: self.clone(), outgoing: there, incoming: back }))
    }
}

/// One host's way into the network.
pub struct Socket(pub Rc<Network>, pub Host);

impl Dialer for Socket {
    fn dial(&self, to: &Endpoint, site: Option<SiteId>) -> Pending<Box<dyn Link>> {
        Box::pin(self.0.clone().connect(self.1, usize::from(to.port) - 1, site.is_some()))
    }
}

impl Link for End {
    fn send(&self, parts: Vec<Bytes>) -> Transfer<'_, ()> {
        self.network.carry(&self.outgoing, Some(parts.concat().into()));
        Box::pin(async { Ok(()) })
    }

    fn receive(&self, max_bytes: usize) -> Transfer<'_, Bytes> {
        let (io, pipe) = (&self.network.io, &self.incoming);
        let first = move || pipe.frames.borrow().keys().next().copied();
        Box::pin(async move {
            loop {
                let next = pipe.changed.until_some(first).await;
                if io.before(next.0, pipe.changed.until(|| first() != Some(next))).await.is_none() {
                    let frame = pipe.frames.borrow_mut().remove(&next).flatten();
                    return frame
                        .filter(|it| it.len() <= max_bytes)
                        .ok_or(ErrorKind::UnexpectedEof.into());
                }
            }
        })
    }

    fn is_closed(&self) -> bool {
        let frames = self.incoming.frames.borrow();
        frames
            .iter()
            .any(|((arrival, _), frame)| frame.is_none() && *arrival <= self.network.io.now())
    }

    fn origin(&self) -> String {
        endpoint(self.incoming.from).to_string()
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.network.carry(&self.outgoing, None);
    }
}
