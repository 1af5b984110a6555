//! Policies give settings to the queues and exchanges whose names they match.

use regex_automata::nfa::thompson;
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::util::syntax;

use super::format::NewPolicy;
use super::limits::{self, Usage};
use super::queue::QueueKind;
use super::refusal::{Printable, Refusal, Subject};
use super::value::Form;

const MAX_PATTERN_BYTES: usize = 1024;
const MAX_AUTOMATON_BYTES: usize = 128 << 10;

const TARGETS: [&str; 6] =
    ["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"];

const SETTINGS: &[(&str, Form)] = &[
    ("message-ttl", Form::LIFETIME),
    ("expires", Form::IDLE_TIME),
    ("max-length", Form::COUNT),
    ("max-length-bytes", Form::COUNT),
    ("overflow", Form::OVERFLOW),
    ("dead-letter-exchange", Form::Name),
    ("dead-letter-routing-key", Form::Name),
    ("delivery-limit", Form::LIMIT),
    ("alternate-exchange", Form::Name),
    ("max-age", Form::Age),
];

/// What RabbitMQ's policies can also say. It is kept, and does nothing.
const INERT_SETTINGS: &[&str] = &[
    "consumer-timeout",
    "dead-letter-strategy",
    "federation-upstream",
    "federation-upstream-set",
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-batch-size",
    "ha-sync-mode",
    "initial-cluster-size",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "queue-version",
    "stream-filter-size-bytes",
    "stream-max-segment-size-bytes",
    "target-group-size",
];

impl NewPolicy {
    /// The settings that are kept, and do nothing.
    pub(super) fn without_effect(&self) -> impl Iterator<Item = &str> {
        self.definition.keys().map(String::as_str).filter(|key| INERT_SETTINGS.contains(key))
    }
}

/// What a policy can apply to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    Exchange,
    Queue(QueueKind),
}

#[derive(Debug)]
pub struct Policy {
    pub declared: NewPolicy,
    pattern: PikeVM,
    /// From a look-ahead at the start, as in `^(?!amq\.)`.
    exception: Option<PikeVM>,
}

impl Policy {
    pub(crate) fn new(host: &str, declared: NewPolicy) -> Result<Self, Refusal> {
        limits::check_name("policy", &declared.name)?;
        limits::check_size(&declared.definition)?;
        let subject = Subject::policy(host, &declared.name);
        if !TARGETS.contains(&declared.apply_to.as_str()) {
            let fault = format!("expected one of {}", TARGETS.join(", "));
            return Err(subject.invalid("apply-to", fault));
        }
        if declared.definition.is_empty() {
            return Err(subject.invalid("definition", "it is empty"));
        }
        for (key, value) in &declared.definition {
            match SETTINGS.iter().find(|(known, _)| known == key) {
                Some((_, form)) => form.check(value).map_err(|it| subject.invalid(key, it))?,
                None if INERT_SETTINGS.contains(&key.as_str()) => {}
                None => {
                    let known: Vec<_> = SETTINGS.iter().map(|(key, _)| *key).collect();
                    let fault = format!("the settings are {}", known.join(", "));
                    return Err(subject.invalid(&Printable(key).to_string(), fault));
                }
            }
        }
        let compile = |text: &str| compile(text).map_err(|it| subject.invalid("pattern", it));
        let (pattern, exception) = match split_exception(&declared.pattern) {
            Some((exception, rest)) => {
                (compile(&format!("^{rest}"))?, Some(compile(&format!("^(?:{exception})"))?))
            }
            None => (compile(&declared.pattern)?, None),
        };
        Ok(Self { declared, pattern, exception })
    }

    pub fn name(&self) -> &str {
        &self.declared.name
    }

    pub(super) fn usage(&self) -> Usage {
        let automata = self.exception.iter().chain([&self.pattern]);
        let mut usage = Usage::of_item(self.name(), &self.declared.definition);
        // By the number of states, so that every node counts the same.
        usage += Usage::of_bytes(automata.map(|it| 1024 + 32 * it.get_nfa().states().len()).sum());
        usage
    }

    pub(crate) fn applies_to(&self, target: Target, name: &str) -> bool {
        let finds = |automaton: &PikeVM| automaton.is_match(&mut automaton.create_cache(), name);
        self.is_for(target) && finds(&self.pattern) && !self.exception.as_ref().is_some_and(finds)
    }

    fn is_for(&self, target: Target) -> bool {
        let apply_to = self.declared.apply_to.as_str();
        let Target::Queue(kind) = target else { return matches!(apply_to, "all" | "exchanges") };
        let is_named = matches!(
            (apply_to, kind),
            ("classic_queues", QueueKind::Classic)
                | ("quorum_queues", QueueKind::Quorum)
                | ("streams", QueueKind::Stream)
        );
        // A policy that names classic queues can only mean its delivery limit for them.
        let fits = |key: &String| suits(kind, key) || is_named && key == "delivery-limit";
        (is_named || matches!(apply_to, "all" | "queues"))
            && self.declared.definition.keys().all(fits)
    }
}

/// As in RabbitMQ, a queue passes over a policy with a setting that is for other types.
fn suits(kind: QueueKind, key: &str) -> bool {
    match key {
        "max-age" | "stream-max-segment-size-bytes" | "initial-cluster-size" => {
            kind == QueueKind::Stream
        }
        "delivery-limit" | "dead-letter-strategy" | "target-group-size" => {
            kind == QueueKind::Quorum
        }
        "max-in-memory-length" | "max-in-memory-bytes" => kind == QueueKind::Quorum,
        "queue-mode" | "queue-master-locator" => kind == QueueKind::Classic,
        _ if key.starts_with("ha-") => kind == QueueKind::Classic,
        "expires" | "message-ttl" | "max-length" | "overflow" => kind != QueueKind::Stream,
        "dead-letter-exchange" | "dead-letter-routing-key" => kind != QueueKind::Stream,
        _ => true,
    }
}

/// The two parts of `^(?!exception)rest`, unless an alternative in the rest escapes the exception.
fn split_exception(pattern: &str) -> Option<(&str, &str)> {
    let inner = pattern.strip_prefix("^(?!")?;
    let (mut depth, mut end, mut is_escaped, mut in_class) = (1, None, false, false);
    for (at, byte) in inner.bytes().enumerate() {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = true,
            b'[' | b']' => in_class = byte == b'[',
            _ if in_class => {}
            b'(' => depth += 1,
            b')' => depth -= 1,
            b'|' if depth == 0 => return None,
            _ => {}
        }
        end = end.or((depth == 0).then_some(at));
    }
    end.map(|end| (&inner[..end], &inner[end + 1..]))
}

/// Matching takes time in proportion to the name and the pattern, whatever they are.
fn compile(pattern: &str) -> Result<PikeVM, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is over {MAX_PATTERN_BYTES} bytes long"));
    }
    let tree = syntax::parse_with(pattern, &syntax::Config::new().unicode(false).utf8(false));
    let tree = tree.map_err(|error| {
        // The lines before the last repeat the pattern.
        let report = error.to_string();
        report.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })?;
    let limits = thompson::Config::new().utf8(false).nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
    let limits = limits.which_captures(thompson::WhichCaptures::Implicit);
    let states = thompson::Compiler::new().configure(limits).build_from_hir(&tree);
    states.and_then(PikeVM::new_from_nfa).map_err(|_| "it is too complex".to_owned())
}
