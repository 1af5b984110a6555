//! Proves that the golden directory has a sample of every kind of stored record.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ringmq::broker::groups::format::Change as GroupRecord;
use ringmq::broker::holding::format::{Entry as HoldingRecord, Event};
use ringmq::broker::transactions::format::{self as transactions, Participant, Phase};
use ringmq::cluster::format::{Command, Commands, Duty, GroupEdit, GroupKey, Report};
use ringmq::cluster::security::{Operation, Pattern, Permission, ResourceKind, SecurityCommand};
use ringmq::cluster::topology::{Destination, Edit, TopologyCommand, Value};
use ringmq::cluster::{HOLDING_TOPIC, OFFSETS_TOPIC, TRANSACTION_TOPIC};
use ringmq_log::format::archive::Versioned;
use ringmq_log::format::{ENTRY_KINDS, FileKind};
use ringmq_record::{BatchHeader, DELAY_HEADER, DELIVER_AT_HEADER};
use ringmq_replica::{Change, Settlement};

use super::{Entry, files_under, golden};
use crate::support::Node;

/// Each kind, and whether it has a sample.
#[derive(Default)]
struct Census(BTreeMap<String, bool>);

/// Notes a value's variant. A new variant does not compile until it is listed, and then it lacks a
/// sample.
macro_rules! count {
    ($census:expr, $value:expr => $type:ident: $($variant:ident)+) => {{
        match $value {
            $($type::$variant { .. })|+ => {}
        }
        $($census.note(
            concat!(stringify!($type), "::", stringify!($variant)),
            matches!($value, $type::$variant { .. }),
        );)+
    }};
}

#[track_caller]
pub fn assert_complete(node: &Node) {
    let mut census = Census::default();
    census.files(&node.data_dir());
    ENTRY_KINDS.for_each(|kind| census.note(format!("entry kind {kind}"), false));
    stored_headers().for_each(|name| census.note(name, false));
    Entry::all_in(node).iter().for_each(|entry| census.entry(entry));
    // Only a node that has lost data writes these two, so they are beside the directory.
    census.commands(&fs::read(golden("unfit.command")).unwrap());
    census.held(&HoldingRecord::decode(&fs::read(golden("renumbered.event")).unwrap()).unwrap());
    let lacking: Vec<_> = census.0.iter().filter(|it| !it.1).map(|it| it.0).collect();
    assert!(lacking.is_empty(), "of {} kinds, these have no sample: {lacking:?}", census.0.len());
}

/// The reserved headers that the source has a constant for, but for those that a node removes.
fn stored_headers() -> impl Iterator<Item = String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["src", "shards"].into_iter().flat_map(|it| files_under(&root.join(it)));
    let names = files.filter(|it| it.extension().is_some_and(|it| it == "rs")).flat_map(|file| {
        let source = fs::read_to_string(file).unwrap();
        let names = source.split("_HEADER: &[u8] = b\"ringmq.").skip(1);
        Vec::from_iter(names.map(|rest| format!("ringmq.{}", rest.split('"').next().unwrap())))
    });
    names.filter(|name| ![DELAY_HEADER, DELIVER_AT_HEADER].contains(&name.as_bytes()))
}

impl Census {
    fn note(&mut self, kind: impl Into<String>, is_sample: bool) {
        *self.0.entry(kind.into()).or_default() |= is_sample;
    }

    fn files(&mut self, directory: &Path) {
        let files = files_under(directory);
        let has = |end: &str| files.iter().any(|it| it.to_str().unwrap().ends_with(end));
        for end in ["node.toml", "0/manifest", "reserve", "keys.secret", "keys/manifest", ".keys"] {
            self.note(end, has(end));
        }
        let kinds = files.iter().filter_map(|it| FileKind::parse(it.file_name()?.to_str()?));
        let kinds: Vec<_> = kinds.map(|(kind, _)| kind).collect();
        for kind in FileKind::ALL {
            self.note(format!("{kind:?} file"), kinds.contains(&kind));
        }
    }

    fn entry(&mut self, entry: &Entry) {
        self.note(format!("entry kind {}", entry.bytes[Entry::KIND]), true);
        match &entry.kind[..] {
            "command" => self.commands(&entry.payload()),
            "settlement" => {
                let Settlement(_, change) = Versioned::from_stored(&entry.payload()).unwrap();
                count!(self, change => Change: Begin Advance Forget);
            }
            "batch" if entry.topic() != "ballast" => self.batch(entry),
            _ => {}
        }
    }

    fn batch(&mut self, entry: &Entry) {
        for record in entry.records() {
            for (name, _) in &record.headers {
                self.note(String::from_utf8_lossy(name), true);
            }
            let (key, value) = (record.key.unwrap_or_default(), record.value.as_deref());
            match (entry.topic(), value) {
                _ if BatchHeader::parse(&entry.payload()).unwrap().is_control() => {}
                (OFFSETS_TOPIC, Some(_)) => {
                    let (_, change) = GroupRecord::decode(&key, value).unwrap();
                    count!(self, change => GroupRecord:
                        Membership Offset Lock Pending Epoch Share Consumer Overrides);
                }
                (TRANSACTION_TOPIC, Some(_)) => {
                    let state = transactions::decode(&key, value).unwrap().1.unwrap();
                    count!(self, state.phase => Phase: Idle Open Ending);
                    for participant in &state.participants {
                        count!(self, participant => Participant: Partition Group);
                    }
                }
                (HOLDING_TOPIC, Some(value)) => self.held(&HoldingRecord::decode(value).unwrap()),
                _ => {}
            }
        }
    }

    fn held(&mut self, record: &HoldingRecord) {
        count!(self, record => HoldingRecord: Message Page Event Checkpoint);
        match record {
            HoldingRecord::Message(message) => {
                self.note("half message", message.half.is_some());
                self.note("delayed message", message.half.is_none());
            }
            HoldingRecord::Event(event) => count!(self, event => Event:
                Opened Closed Fired Delivered Renumbered Recalled Committed RolledBack Checked Received),
            _ => {}
        }
    }

    fn commands(&mut self, payload: &[u8]) {
        for command in &Commands::from_stored(payload).unwrap().0 {
            count!(self, command => Command:
                Found SetNode RemoveNode CreateTopic AddPartitions SetOverrides DeleteTopic EditGroup
                ReserveProducerIds RaiseVersion SetMoveRate BeginEra NumberPartitions SetAccess
                SetGroupSettings SetPopMode Security Topology);
            match command {
                Command::SetNode(node) => {
                    count!(self, node.duty => Duty: Filling Serving Draining Leaving);
                }
                Command::EditGroup(key, edit) => {
                    count!(self, key => GroupKey: Seats Partition);
                    count!(self, edit => GroupEdit: Report Aim Force Prefer);
                    if let GroupEdit::Report(report) = edit {
                        count!(self, report => Report: Leads IsUnfit);
                    }
                }
                Command::Security(command) => self.security(command),
                Command::Topology(command) => self.topology(command),
                _ => {}
            }
        }
    }

    fn security(&mut self, command: &SecurityCommand) {
        count!(self, command => SecurityCommand: SetUser AddAcls RemoveAcls SetQuotas SetDecoyKey);
        let SecurityCommand::AddAcls(acls) = command else { return };
        for acl in acls {
            count!(self, acl.kind => ResourceKind:
                Topic Group Cluster TransactionalId VirtualHost Exchange Queue);
            count!(self, acl.operation => Operation:
                All Read Write Create Delete Alter Describe ClusterAction DescribeConfigs AlterConfigs
                IdempotentWrite);
            count!(self, acl.pattern => Pattern: Literal Prefixed);
            count!(self, acl.permission => Permission: Allow Deny);
        }
    }

    fn topology(&mut self, command: &TopologyCommand) {
        count!(self, command => TopologyCommand: AddHost RemoveHost In);
        let TopologyCommand::In(_, edit) = command else { return };
        count!(self, edit => Edit:
            AddExchange RemoveExchange AddQueue RemoveQueue Bind Unbind SetPolicy RemovePolicy);
        if let Edit::Bind(binding) = edit {
            count!(self, binding.destination => Destination: Queue Exchange);
            for value in binding.arguments.values() {
                count!(self, value => Value: Void Bool Int Float Text Other);
            }
        }
    }
}
