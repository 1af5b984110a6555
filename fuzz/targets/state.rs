//! What is stored inside entries: the metadata, and the records of the internal topics.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use ringmq::broker::groups::format::Change as GroupChange;
use ringmq::broker::holding::format::Entry as HeldEntry;
use ringmq::broker::transactions::format as transaction_format;
use ringmq::cluster::Seats;
use ringmq::config::Settings;
use ringmq_replica::StateMachine;

use super::stored::IMAGE;
use super::{Seeds, halves, joined};

static SETTINGS: LazyLock<Arc<Settings>> = LazyLock::new(Arc::default);
static SNAPSHOT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut machine = blank_metadata();
    IMAGE.commands.iter().for_each(|command| machine.apply(command).unwrap());
    machine.snapshot()
});

fn blank_metadata() -> Box<dyn StateMachine> {
    Seats::new(SETTINGS.clone()).machines()(IMAGE.seat).unwrap()
}

/// A snapshot or, after an odd first byte, a command. A checkpoint of what it leaves can be read.
pub fn metadata(input: &[u8]) -> bool {
    let Some((kind, bytes)) = input.split_first() else { return false };
    let mut machine = blank_metadata();
    let outcome = match kind % 2 {
        0 => machine.restore(bytes),
        _ => machine.restore(&SNAPSHOT).and_then(|()| machine.apply(bytes)),
    };
    outcome.map(|()| blank_metadata().restore(&machine.snapshot()).unwrap()).is_ok()
}

pub fn metadata_changes() -> Seeds {
    let commands = IMAGE.commands.iter().map(|command| [&[1], &command[..]].concat());
    commands.chain([[&[0], &SNAPSHOT[..]].concat()]).collect()
}

/// A key and a value, for each of the three topics. What is read is the same once written again.
pub fn internal_record(input: &[u8]) -> bool {
    let (key, value) = halves(input);
    let value = Some(value).filter(|value| !value.is_empty());
    let of_group = GroupChange::decode(key, value).inspect(|(group, change)| {
        let (key, value) = (change.key(group), change.value());
        assert_eq!(GroupChange::decode(&key, value.as_deref()).unwrap(), (*group, change.clone()));
    });
    let of_transaction = transaction_format::decode(key, value).inspect(|(_, ownership)| {
        let value = ownership.as_ref().map(transaction_format::value);
        let (_, again) = transaction_format::decode(key, value.as_deref()).unwrap();
        assert_eq!(again.as_ref().map(transaction_format::value), value);
    });
    let held = HeldEntry::decode(value.unwrap_or_default()).inspect(|entry| {
        let mut value = Vec::new();
        entry.encode(&mut value);
        assert_eq!(HeldEntry::decode(&value).unwrap(), *entry);
    });
    of_group.is_ok() || of_transaction.is_ok() || held.is_ok()
}

pub fn internal_records() -> Seeds {
    let records =
        IMAGE.records.iter().filter_map(|it| Some(joined([it.key.as_ref()?, it.value.as_ref()?])));
    let internal = records.filter(|record| internal_record(record));
    internal
        .map(|record| (record.len(), record))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}
