//! How much topology there can be. Every node keeps all of it in memory.

use std::ops::{AddAssign, SubAssign};

use super::format::{Arguments, Binding, Value};
use super::refusal::Refusal;
use crate::cluster::Node;

/// Of a name, a binding's key, and a routing key.
pub const MAX_NAME_BYTES: usize = 255;
/// The routing keys of one message, besides its first.
pub const MAX_MORE_KEYS: usize = 256;
pub(super) const MAX_HOSTS: usize = 1000;
pub(super) const MAX_POLICIES_IN_HOST: usize = 100;
const MAX_EXCHANGES: usize = 20_000;
const MAX_QUEUES: usize = 50_000;
const MAX_BINDINGS: usize = 100_000;
const MAX_BYTES: usize = 64 << 20;
/// For each replica that the smallest node has room for, which is about 6% of its memory.
const BYTES_PER_REPLICA: usize = 2 << 10;
const MAX_ARGUMENTS: usize = 64;
const MAX_ARGUMENT_BYTES: usize = 8 << 10;

/// Roughly what these take in memory, besides their texts.
const ITEM_BYTES: usize = 320;
const TABLE_BYTES: usize = 640;
const ARGUMENT_BYTES: usize = 128;
const WORD_BYTES: usize = 160;

/// What counts towards the limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    exchanges: usize,
    queues: usize,
    bindings: usize,
    bytes: usize,
}

impl Usage {
    pub fn of_bytes(bytes: usize) -> Self {
        Self { bytes, ..Self::default() }
    }

    pub fn of_item(name: &str, arguments: &Arguments) -> Self {
        let table = if arguments.is_empty() { 0 } else { TABLE_BYTES };
        let arguments = table + arguments.len() * ARGUMENT_BYTES + text_bytes(arguments);
        Self::of_bytes(ITEM_BYTES + 2 * name.len() + arguments)
    }

    pub fn of_exchange(name: &str, arguments: &Arguments) -> Self {
        Self { exchanges: 1, ..Self::of_item(name, arguments) }
    }

    pub fn of_queue(name: &str, arguments: &Arguments) -> Self {
        Self { queues: 1, ..Self::of_item(name, arguments) }
    }

    pub fn of_binding(Binding { destination, source, key, arguments }: &Binding) -> Self {
        let mut usage = Self { bindings: 1, ..Self::of_item(key, arguments) };
        usage.bytes += source.len() + destination.name().len();
        usage.bytes += WORD_BYTES * key.matches('.').count();
        usage
    }

    pub fn check(self, nodes: &[Node]) -> Result<(), Refusal> {
        let rooms = nodes.iter().map(|node| node.profile.capacity as usize * BYTES_PER_REPLICA);
        let limits = [
            (self.exchanges, MAX_EXCHANGES, "exchanges"),
            (self.queues, MAX_QUEUES, "queues"),
            (self.bindings, MAX_BINDINGS, "bindings"),
            (
                self.bytes,
                rooms.fold(MAX_BYTES, usize::min),
                "bytes of exchanges, queues, bindings and policies",
            ),
        ];
        match limits.into_iter().find(|(count, limit, _)| count > limit) {
            Some((_, limit, what)) => {
                Err(Refusal::precondition(format!("this cluster can have at most {limit} {what}")))
            }
            None => Ok(()),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.exchanges += more.exchanges;
        self.queues += more.queues;
        self.bindings += more.bindings;
        self.bytes += more.bytes;
    }
}

impl SubAssign for Usage {
    fn sub_assign(&mut self, less: Self) {
        self.exchanges -= less.exchanges;
        self.queues -= less.queues;
        self.bindings -= less.bindings;
        self.bytes -= less.bytes;
    }
}

fn text_bytes(arguments: &Arguments) -> usize {
    let bytes = |value: &Value| match value {
        Value::Text(bytes) | Value::Other(bytes) => bytes.len(),
        _ => 0,
    };
    arguments.iter().map(|(key, value)| key.len() + bytes(value)).sum()
}

pub(super) fn check_length(what: &str, text: &str) -> Result<(), Refusal> {
    match text.len() <= MAX_NAME_BYTES {
        true => Ok(()),
        false => Err(Refusal::precondition(format!("{what} is over {MAX_NAME_BYTES} bytes long"))),
    }
}

pub(super) fn check_name(kind: &str, name: &str) -> Result<(), Refusal> {
    match name.is_empty() {
        true => Err(Refusal::precondition(format!("the {kind}'s name is empty"))),
        false => check_length(&format!("the {kind}'s name"), name),
    }
}

pub(super) fn check_size(arguments: &Arguments) -> Result<(), Refusal> {
    if arguments.len() > MAX_ARGUMENTS || text_bytes(arguments) > MAX_ARGUMENT_BYTES {
        return Err(Refusal::precondition(format!(
            "there can be at most {MAX_ARGUMENTS} arguments, of {MAX_ARGUMENT_BYTES} bytes together"
        )));
    }
    arguments.keys().try_for_each(|key| check_length("an argument's name", key))
}
