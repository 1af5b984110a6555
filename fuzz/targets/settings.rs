//! What an operator writes: settings, command lines, and RabbitMQ's definitions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use ringmq::config::*;
use ringmq::fuzzing;

use super::panics::within;
use super::{Seeds, texts};

static DEFAULTS: LazyLock<Settings> = LazyLock::new(Settings::default);

/// The first byte picks TOML or properties.
pub fn file(input: &[u8]) -> bool {
    let Some((kind, text)) = input.split_first() else { return false };
    let suffix = if kind % 2 == 0 { ".toml" } else { ".conf" };
    let mut file = tempfile::Builder::new().suffix(suffix).tempfile().unwrap();
    file.write_all(text).unwrap();
    let load = || Settings::load(Some(file.path()), [], &[]).map_err(|error| error.to_string());
    within((256 << 10) + 1024 * text.len(), load).is_ok()
}

pub fn files() -> Seeds {
    texts(&[
        "0memory = \"1GiB\"\nflush = 'async'\nflush.async.interval.ms = 0x10\n",
        "0peers = [\"a:1\", \"[::1]:2\", \"c\"]\n[log]\nretention.ms = \"7d\" # a week\n",
        "1# RocketMQ\nbrokerName : a\nbrokerClusterName=\\u0041\\\n  b\nfileReservedTime 48\n\
         flushDiskType=ASYNC_FLUSH\nbrokerRole=ASYNC_MASTER\nlistenPort=10911\nbrokerId=0\n\
         namesrvAddr=a:1;b:2\nmessageDelayLevel=1s 5m\ndiskMaxUsedSpaceRatio=88\n\
         storePathRootDir=/a\nstorePathCommitLog=/a/commitlog\nbrokerIP1=10.0.0.1\nauth=off\n",
    ])
}

fn shown(settings: &Settings, key: &str) -> String {
    settings.describe().into_iter().find(|it| it.key == key).unwrap().value
}

/// `KEY=VALUE`, wherever it can be given. A value is read back from how it is shown.
pub fn value(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Some((key, value)) = text.split_once('=') else { return false };
    parse_size(value).inspect(|it| assert_eq!(parse_size(&show_size(*it)), Some(*it)));
    parse_duration(value).inspect(|it| assert_eq!(parse_duration(&show_duration(*it)), Some(*it)));
    if key.starts_with("RINGMQ_") {
        let loaded = Settings::load(None, [(key.into(), value.into())], &[]);
        return loaded.map_err(|error| error.to_string()).is_ok();
    }
    if TopicSettings::has(key) {
        return topic_value(key, value);
    }
    let mut settings = DEFAULTS.clone();
    if settings.set(key, value, Source::Default).map_err(|error| error.to_string()).is_err() {
        return false;
    }
    let (first, mut again) = (shown(&settings, key), DEFAULTS.clone());
    if !key.ends_with("password") {
        again.set(key, &first, Source::Default).unwrap();
        assert_eq!(shown(&again, key), first);
    }
    settings.validate().map_err(|error| error.to_string()).ok();
    true
}

fn topic_value(key: &str, value: &str) -> bool {
    let apply = |edit: fn(String) -> Edit, value: &str| {
        let edits = vec![(key.to_owned(), edit(value.to_owned()))];
        let new = Alteration { replace: false, edits }.apply(&DEFAULTS, &BTreeMap::new()).ok()?;
        TopicSettings::resolve(&DEFAULTS, &new).ok()?;
        let mut described = TopicSettings::describe(&DEFAULTS, &new).into_iter();
        described.find(|it| it.key == key).map(|it| it.value)
    };
    apply(if value.len().is_multiple_of(2) { Edit::Append } else { Edit::Subtract }, value);
    let shown = apply(Edit::Set, value);
    shown.inspect(|shown| assert_eq!(apply(Edit::Set, shown).as_ref(), Some(shown))).is_some()
}

pub fn values() -> Seeds {
    let of_topics = TopicSettings::describe(&DEFAULTS, &BTreeMap::new());
    // One of each default will do, as settings share their forms.
    let all = DEFAULTS.describe().into_iter().chain(of_topics);
    let defaults: BTreeMap<_, _> = all.map(|it| (it.value, it.key)).collect();
    let defaults = defaults.into_iter().filter(|(value, _)| !value.is_empty());
    let others = texts(&[
        "RINGMQ_MEMORY=1.5g",
        "cores=0,2-5",
        "node.id=7",
        "peers=a:1,[::1]:2,c",
        "peer.advertise=a:1",
        "advertise=example.org",
        "http.hosts=a,b",
        "super.users=User:a;User:b",
        "admin.password=a-password",
        "data.extra.dirs=/a,/b",
        "pretend.versions=1-2",
        "rocketmq.name.servers=a:1;b:2",
        "leader.replication.throttled.replicas=0:1,2:3",
    ]);
    defaults.map(|(value, key)| format!("{key}={value}").into_bytes()).chain(others).collect()
}

thread_local! {
    static COMMAND: RefCell<clap::Command> = fuzzing::command_line().into();
}

/// The arguments, one on a line. They are parsed, and nothing is run.
pub fn command_line(input: &[u8]) -> bool {
    let arguments = input.split(|byte| *byte == b'\n').map(OsStr::from_bytes);
    let arguments = [OsStr::new("ringmq")].into_iter().chain(arguments);
    COMMAND.with_borrow_mut(|command| command.try_get_matches_from_mut(arguments).is_ok())
}

pub fn command_lines() -> Seeds {
    let lines = [
        "serve|--memory|1g|--set|a=b",
        "produce|t|-s|\\t|-H|a=b|--broker|https://[::1]:1",
        "consume|t|--from|10m ago|--filter|a > 1",
        "consume|t|--from|-1h30m",
        "query|t|--key-base64|/w==|--from|2026-03-01 14:30 UTC|--to|14:30",
        "group|reset|g|--to|2026-03-01T14:30:00+00:00[UTC]",
        "group|reset|g|--to|2026-03-01",
        "user|quota|ann|--produce|1.5MiB|--connections|none",
        "acl|allow|ann|read,write|--topic|t*",
    ];
    lines.map(|line| line.replace('|', "\n").into_bytes()).into()
}

pub fn definitions(file: &[u8]) -> bool {
    fuzzing::read_definitions(file, "/").is_ok()
}

pub fn exports() -> Seeds {
    texts(&[
        r#"{"vhosts":[{"name":"v","metadata":{"default_queue_type":"quorum"}}],"other":[1]}"#,
        r#"{"queues":[{"name":"q","type":"stream","arguments":[]}],"exchanges":[{"name":"e","type":"topic"}],
"bindings":[{"source":"e","destination":"q","destination_type":"queue","routing_key":"a"}],
"policies":[{"name":"p","pattern":".","apply-to":"all","definition":{"expires":1}}]}"#,
        r#"{"users":[{"name":"u","password":"p","tags":["a"]}],"parameters":[{"component":"c"}],
"topic_permissions":[{"user":"w","vhost":"/"}],
"permissions":[{"user":"u","configure":"^(a|b\\.c.*)$","write":".*","read":"^a$|^b"}]}"#,
    ])
}
