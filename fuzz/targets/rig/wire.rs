//! Links between simulated nodes, which lose nothing and can be tapped.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ringmq::broker::Broker;
use ringmq::config::Endpoint;
use ringmq::net::peer::{Dialer, Link, Transfer};
use ringmq_io::sync::Signal;
use ringmq_io::{Io, Pending};
use ringmq_record::SiteId;

const LATENCY: Duration = Duration::from_micros(100);

pub fn endpoint(node: usize) -> Endpoint {
    Endpoint { host: "node".to_owned(), port: node as u16 + 1 }
}

/// What the node that dialled has sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Greeting,
    Call,
    Replication { from: usize, to: usize },
}

#[derive(Default)]
pub struct Wire {
    pub brokers: RefCell<Vec<Option<Broker>>>,
    pub tapped: RefCell<Vec<(Traffic, Bytes)>>,
}

/// One node's way onto the wire.
pub struct Plug(pub Rc<Wire>, pub usize);

#[derive(Default)]
struct Pipe {
    frames: RefCell<VecDeque<Bytes>>,
    is_closed: Cell<bool>,
    changed: Signal,
}

struct End {
    io: Io,
    outgoing: Rc<Pipe>,
    incoming: Rc<Pipe>,
    tap: Option<(Rc<Wire>, Traffic)>,
    has_greeted: Cell<bool>,
}

impl Dialer for Plug {
    fn dial(&self, to: &Endpoint, site: Option<SiteId>) -> Pending<Box<dyn Link>> {
        let brokers = self.0.brokers.borrow();
        let known = (0..brokers.len()).find(|node| endpoint(*node) == *to);
        let Some((to, broker)) = known.and_then(|to| Some((to, brokers[to].clone()?))) else {
            return Box::pin(async { Err(ErrorKind::ConnectionRefused.into()) });
        };
        let (io, there, back) = (broker.io().clone(), Rc::<Pipe>::default(), Rc::<Pipe>::default());
        let end = |outgoing, incoming, tap| -> Box<dyn Link> {
            Box::new(End { io: io.clone(), outgoing, incoming, tap, has_greeted: Cell::new(false) })
        };
        io.spawn(broker.serve_link(end(back.clone(), there.clone(), None)));
        let traffic = site.map_or(Traffic::Call, |_| Traffic::Replication { from: self.1, to });
        let near = end(there, back, Some((self.0.clone(), traffic)));
        Box::pin(async { Ok(near) })
    }
}

impl Link for End {
    fn send(&self, parts: Vec<Bytes>) -> Transfer<'_, ()> {
        let frame = Bytes::from(parts.concat());
        if let Some((wire, traffic)) = &self.tap {
            let traffic = if self.has_greeted.replace(true) { *traffic } else { Traffic::Greeting };
            wire.tapped.borrow_mut().push((traffic, frame.clone()));
        }
        Box::pin(async {
            self.io.sleep(LATENCY).await;
            self.outgoing.frames.borrow_mut().push_back(frame);
            self.outgoing.changed.notify();
            Ok(())
        })
    }

    fn receive(&self, _: usize) -> Transfer<'_, Bytes> {
        let Pipe { frames, is_closed, changed } = &*self.incoming;
        Box::pin(async {
            changed.until(|| is_closed.get() || !frames.borrow().is_empty()).await;
            frames.borrow_mut().pop_front().ok_or(ErrorKind::UnexpectedEof.into())
        })
    }

    fn is_closed(&self) -> bool {
        self.incoming.is_closed.get()
    }

    fn origin(&self) -> String {
        "node".to_owned()
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.outgoing.is_closed.set(true);
        self.outgoing.changed.notify();
    }
}
