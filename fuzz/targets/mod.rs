//! A target for each parser.

mod amqp;
mod batches;
mod http;
mod kafka;
mod logins;
pub mod panics;
mod patterns;
mod peers;
mod rig;
mod rocketmq;
mod settings;
mod state;
mod stored;

pub type Seeds = Vec<Vec<u8>>;

pub struct Target {
    pub name: &'static str,
    /// Says whether the input was accepted, and panics if it breaks a property.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are accepted.
    pub seeds: fn() -> Seeds,
}

const fn target(name: &'static str, run: fn(&[u8]) -> bool, seeds: fn() -> Seeds) -> Target {
    Target { name, run, seeds }
}

pub const TARGETS: &[Target] = &[
    target("kafka-request", kafka::request, kafka::requests),
    target("kafka-session", kafka::session, kafka::sessions),
    target("consumer-protocol", kafka::consumer_blob, kafka::consumer_blobs),
    target("batch", batches::batch, batches::batches),
    target("packed-body", batches::packed_body, batches::packed_bodies),
    target("rocketmq-command", rocketmq::command, rocketmq::commands),
    target("rocketmq-json", rocketmq::json_body, rocketmq::json_bodies),
    target("rocketmq-message", rocketmq::message, rocketmq::messages),
    target("rocketmq-session", rocketmq::session, rocketmq::sessions),
    target("amqp-frame", amqp::frame, amqp::frames),
    target("amqp-session", amqp::session, amqp::sessions),
    target("http", http::request, http::requests),
    target("scram", logins::scram, logins::scram_exchanges),
    target("login", logins::login, logins::logins),
    target("peer-stream", peers::stream, peers::streams),
    target("peer-greeting", peers::greeting, peers::greetings),
    target("peer-call", peers::call, peers::calls),
    target("peer-replication", peers::replication, peers::replications),
    target("settings-file", settings::file, settings::files),
    target("setting", settings::value, settings::values),
    target("command-line", settings::command_line, settings::command_lines),
    target("definitions", settings::definitions, settings::exports),
    target("filter", patterns::filter, patterns::filters),
    target("binding-key", patterns::binding_key, patterns::binding_keys),
    target("regex", patterns::regex, patterns::regexes),
    target("segment", stored::segment, stored::segments),
    target("index", stored::index, stored::indexes),
    target("manifest", stored::manifest, stored::manifests),
    target("checkpoint", stored::checkpoint, stored::checkpoints),
    target("metadata", state::metadata, state::metadata_changes),
    target("internal-record", state::internal_record, state::internal_records),
];

/// Divides an input. Lengths would do too, but few mutations leave those right.
const SEPARATOR: &[u8] = b"\n;\n";
/// Begins a part that is sent as it is, instead of being framed.
const VERBATIM: u8 = 0xFF;

fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let end = text.windows(SEPARATOR.len()).position(|it| it == SEPARATOR);
        rest = end.map(|end| &text[end + SEPARATOR.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

/// The first part, and all after it.
fn halves(input: &[u8]) -> (&[u8], &[u8]) {
    let first = parts(input).next().unwrap_or_default();
    (first, input.get(first.len() + SEPARATOR.len()..).unwrap_or_default())
}

fn joined<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Vec<u8> {
    parts.into_iter().map(|part| part.as_ref().to_vec()).collect::<Vec<_>>().join(SEPARATOR)
}

/// What a client sends for an input, part by part.
fn framed(input: &[u8], frame: impl Fn(&[u8]) -> Vec<u8>) -> Vec<Vec<u8>> {
    let send = |part: &[u8]| part.strip_prefix(&[VERBATIM]).map_or_else(|| frame(part), Vec::from);
    parts(input).take(64).map(send).collect()
}

/// The whole frames in `bytes`, each without its 32-bit length.
fn unframed(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?);
        bytes.split_off(..length as usize)
    })
}

fn texts(seeds: &[&str]) -> Seeds {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}
