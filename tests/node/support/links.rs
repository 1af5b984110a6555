//! The network between a cluster's nodes: a relay before each peer port, which a test can cut.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

#[derive(Default)]
pub struct Links {
    shared: Arc<Shared>,
    relays: Vec<SocketAddr>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// From which host to which nothing passes.
    cuts: BTreeSet<(IpAddr, IpAddr)>,
    /// Counts the calls of [`Links::reset`]. A connection lasts for one value.
    resets: u64,
    is_closed: bool,
}

impl Links {
    /// Gives an address, on the same host, that leads to `target`.
    pub fn relay(&mut self, target: SocketAddr) -> SocketAddr {
        let listener = TcpListener::bind((target.ip(), 0)).unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), self.shared.clone());
        thread::spawn(move || {
            while let Ok((caller, origin)) = listener.accept() {
                if shared.state.lock().unwrap().is_closed {
                    return;
                }
                let shared = shared.clone();
                thread::spawn(move || shared.connect(&caller, origin.ip(), target));
            }
        });
        self.relays.push(address);
        address
    }

    /// Holds back all that goes one way, as TCP does while packets are lost. Nobody is told.
    pub fn cut(&self, from: IpAddr, to: IpAddr) {
        self.change(|state| _ = state.cuts.insert((from, to)));
    }

    /// What was held back arrives, late.
    pub fn heal(&self) {
        self.change(|state| state.cuts.clear());
    }

    /// Ends each open connection at its next byte, and drops what was held back.
    pub fn reset(&self) {
        self.change(|state| state.resets += 1);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock().unwrap());
        self.shared.changed.notify_all();
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.change(|state| state.is_closed = true);
        for relay in &self.relays {
            let _ = TcpStream::connect(relay);
        }
    }
}

impl Shared {
    fn connect(&self, caller: &TcpStream, origin: IpAddr, target: SocketAddr) {
        let resets = self.state.lock().unwrap().resets;
        let (forth, back) = ((origin, target.ip()), (target.ip(), origin));
        // A handshake needs both ways.
        if !(self.await_passage(forth, resets) && self.await_passage(back, resets)) {
            return;
        }
        let Ok(callee) = TcpStream::connect(target) else { return };
        thread::scope(|scope| {
            scope.spawn(|| self.forward(&callee, caller, back, resets));
            self.forward(caller, &callee, forth, resets);
        });
    }

    fn forward(
        &self,
        mut from: &TcpStream,
        mut to: &TcpStream,
        way: (IpAddr, IpAddr),
        resets: u64,
    ) {
        let _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            if !self.await_passage(way, resets) {
                let _ = from.shutdown(Shutdown::Both);
                break;
            }
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    }

    /// False if the connection is to end.
    fn await_passage(&self, way: (IpAddr, IpAddr), resets: u64) -> bool {
        let lasts = |state: &State| state.resets == resets && !state.is_closed;
        let is_held = |state: &mut State| lasts(state) && state.cuts.contains(&way);
        lasts(&self.changed.wait_while(self.state.lock().unwrap(), is_held).unwrap())
    }
}
