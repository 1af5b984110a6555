//! Finding the queues that a message goes to.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::exchange::{Exchange, ExchangeKind};
use super::format::{Binding, Destination, QueueId, Value};
use super::host::VirtualHost;
use super::limits::{MAX_MORE_KEYS, MAX_NAME_BYTES};
use super::queue::Queue;
use super::trie::Matcher;

/// What routing looks at.
pub struct Envelope<'a> {
    pub key: &'a [u8],
    /// From the headers CC and BCC.
    pub more_keys: &'a [&'a [u8]],
    pub header: &'a dyn Fn(&str) -> Option<Value>,
    /// Whether it asks for a delay that it has not had yet.
    pub wants_delay: bool,
}

impl Envelope<'_> {
    fn keys(&self) -> impl Iterator<Item = &[u8]> {
        let more = self.more_keys.iter().take(MAX_MORE_KEYS).copied();
        [self.key].into_iter().chain(more).filter(|key| key.len() <= MAX_NAME_BYTES)
    }
}

pub enum Stop<'a> {
    Queue(&'a Arc<Queue>),
    /// It waits, and is then routed from this exchange on.
    Delay(&'a Exchange),
}

/// Room to work in. Once that has grown, only a step from one exchange to another allocates.
#[derive(Default)]
pub struct Router {
    queues: FxHashSet<QueueId>,
    /// By their addresses.
    exchanges: FxHashSet<usize>,
    matcher: Matcher,
}

impl Router {
    /// Reaches each stop once, and passes each exchange once.
    pub fn route<'a>(
        &mut self,
        host: &'a VirtualHost,
        first: &'a Exchange,
        envelope: &Envelope<'_>,
        mut reach: impl FnMut(Stop<'a>),
    ) {
        let Self { queues, exchanges, matcher } = self;
        queues.clear();
        exchanges.clear();
        let mut deliver = |name: &str| {
            if let Some(queue) = host.queue(name).filter(|it| it.is_fed && queues.insert(it.id)) {
                reach(Stop::Queue(queue));
            }
        };
        let (mut next, mut ahead, mut delays) = (Some(first), Vec::new(), Vec::new());
        while let Some(exchange) = next {
            let mut go_on = |name: &str| {
                let is_new = |it: &&Exchange| {
                    !std::ptr::eq(*it, first) && exchanges.insert(std::ptr::from_ref(*it).addr())
                };
                ahead.extend(host.exchange(name).filter(is_new));
            };
            if exchange.name.is_empty() {
                envelope.keys().filter_map(|key| str::from_utf8(key).ok()).for_each(&mut deliver);
            } else if exchange.is_delayed && envelope.wants_delay {
                delays.push(exchange);
            } else {
                let mut is_matched = false;
                matching(exchange, envelope, matcher, &mut |binding| {
                    is_matched = true;
                    match &binding.destination {
                        Destination::Queue(name) => deliver(name),
                        Destination::Exchange(name) => go_on(name),
                    }
                });
                if !is_matched && let Some(name) = exchange.alternate() {
                    go_on(name);
                }
            }
            next = ahead.pop();
        }
        delays.into_iter().map(Stop::Delay).for_each(reach);
    }
}

fn matching<'a>(
    Exchange { kind, trie, .. }: &'a Exchange,
    envelope: &Envelope<'_>,
    matcher: &mut Matcher,
    found: &mut impl FnMut(&'a Binding),
) {
    match kind {
        ExchangeKind::Direct => {
            let bound = envelope.keys().filter_map(|key| trie.child(key));
            bound.flat_map(|it| it.here()).for_each(|binding| found(binding));
        }
        ExchangeKind::Fanout => trie.here().iter().for_each(|binding| found(binding)),
        ExchangeKind::Topic => envelope.keys().for_each(|key| matcher.find(trie, key, found)),
        ExchangeKind::Headers => {
            let met = trie.here().iter().filter(|it| it.matches_headers(envelope.header));
            met.for_each(|binding| found(binding));
        }
    }
}
