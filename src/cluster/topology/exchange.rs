//! An exchange, and what its bindings ask of a message's headers.

use std::sync::Arc;

use super::format::{Arguments, Binding, Destination, NewExchange, Value};
use super::limits;
use super::policy::Policy;
use super::refusal::{Printable, Refusal, Subject};
use super::trie::{self, Trie};
use super::value::Form;

const DELAYED: &str = "x-delayed-message";
const DELAYED_TYPE: &str = "x-delayed-type";
const ALTERNATE: &str = "alternate-exchange";
const MATCH: &str = "x-match";

/// What every virtual host has. The one without a name routes to the queue that a key names.
pub(super) const BUILT_IN: [(&str, &str); 6] = [
    ("", "direct"),
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
    ("amq.topic", "topic"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
}

impl NewExchange {
    fn routing(&self) -> Option<ExchangeKind> {
        let name = match self.kind.as_str() {
            DELAYED => self.arguments.get(DELAYED_TYPE)?.as_str()?,
            name => name,
        };
        Some(match name {
            "direct" => ExchangeKind::Direct,
            "fanout" => ExchangeKind::Fanout,
            "topic" => ExchangeKind::Topic,
            "headers" => ExchangeKind::Headers,
            _ => return None,
        })
    }

    pub fn alternate(&self) -> Option<&str> {
        self.arguments.get(ALTERNATE)?.as_str()
    }

    /// The arguments that are kept, and do nothing.
    pub(super) fn without_effect(&self) -> impl Iterator<Item = &str> {
        let works = |key: &str| key == ALTERNATE || key == DELAYED_TYPE && self.kind == DELAYED;
        self.arguments.keys().map(String::as_str).filter(move |key| !works(key))
    }

    pub(super) fn check(&self, subject: Subject<'_>) -> Result<(), Refusal> {
        const KINDS: &str = "direct, fanout, topic, headers";
        limits::check_name("exchange", &self.name)?;
        limits::check_length("the exchange's type", &self.kind)?;
        limits::check_size(&self.arguments)?;
        if let Some(name) = self.arguments.get(ALTERNATE) {
            Form::Name.check(name).map_err(|fault| subject.invalid(ALTERNATE, fault))?;
        }
        match self.routing() {
            Some(_) => Ok(()),
            None if self.kind == DELAYED => {
                Err(subject.invalid(DELAYED_TYPE, format_args!("expected one of {KINDS}")))
            }
            None => Err(Refusal::precondition(format!(
                "unknown exchange type '{}': the types are {KINDS} and {DELAYED}",
                Printable(&self.kind)
            ))),
        }
    }

    pub(super) fn compare(&self, subject: Subject<'_>, current: &Self) -> Result<(), Refusal> {
        subject.compare("type", Some(&self.kind), Some(&current.kind))?;
        subject.compare("durable", Some(self.is_durable), Some(current.is_durable))?;
        subject.compare("auto_delete", Some(self.is_auto_delete), Some(current.is_auto_delete))?;
        subject.compare("internal", Some(self.is_internal), Some(current.is_internal))?;
        let mut keys =
            [ALTERNATE].into_iter().chain((self.kind == DELAYED).then_some(DELAYED_TYPE));
        keys.try_for_each(|it| {
            subject.compare(it, self.arguments.get(it), current.arguments.get(it))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub name: Arc<str>,
    /// How it routes, also after a delay.
    pub kind: ExchangeKind,
    pub is_delayed: bool,
    pub is_internal: bool,
    pub declared: Arc<NewExchange>,
    pub policy: Option<Arc<Policy>>,
    pub(super) trie: Trie,
}

impl Exchange {
    pub(super) fn new(declared: NewExchange, policy: Option<Arc<Policy>>) -> Self {
        Self {
            name: declared.name.as_str().into(),
            kind: declared.routing().unwrap_or(ExchangeKind::Direct),
            is_delayed: declared.kind == DELAYED,
            is_internal: declared.is_internal,
            declared: declared.into(),
            policy,
            trie: Trie::default(),
        }
    }

    pub fn is_built_in(&self) -> bool {
        BUILT_IN.iter().any(|(name, _)| **name == *self.name)
    }

    /// Where a message goes that no binding matches.
    pub fn alternate(&self) -> Option<&str> {
        let by_policy = || self.policy.as_ref()?.declared.definition.get(ALTERNATE)?.as_str();
        self.declared.alternate().or_else(by_policy)
    }

    /// Those that it is the source of.
    pub fn bindings(&self) -> Vec<&Arc<Binding>> {
        self.trie.all()
    }

    /// Where in the trie a binding with this key is.
    pub(super) fn path<'a>(&self, key: &'a str) -> Vec<&'a [u8]> {
        match self.kind {
            ExchangeKind::Direct => vec![key.as_bytes()],
            ExchangeKind::Topic => trie::words(key.as_bytes()).collect(),
            ExchangeKind::Fanout | ExchangeKind::Headers => Vec::new(),
        }
    }

    pub(super) fn check_binding(&self, host: &str, arguments: &Arguments) -> Result<(), Refusal> {
        const MODES: Form = Form::OneOf(&["all", "any", "all-with-x", "any-with-x"]);
        let mode = arguments.get(MATCH).filter(|_| self.kind == ExchangeKind::Headers);
        let checked = mode.map_or(Ok(()), |mode| MODES.check(mode));
        checked.map_err(|fault| Subject::exchange(host, &self.name).invalid(MATCH, fault))
    }
}

impl Destination {
    pub fn name(&self) -> &str {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        name
    }

    pub fn subject<'a>(&'a self, host: &'a str) -> Subject<'a> {
        match self {
            Self::Queue(name) => Subject::queue(host, name),
            Self::Exchange(name) => Subject::exchange(host, name),
        }
    }
}

impl Binding {
    pub(super) fn matches_headers(&self, header: &dyn Fn(&str) -> Option<Value>) -> bool {
        let mode = self.arguments.get(MATCH).and_then(Value::as_str).unwrap_or("all");
        let counts = |key: &str| key != MATCH && (mode.ends_with("-x") || !key.starts_with("x-"));
        let mut wanted = self.arguments.iter().filter(|(key, _)| counts(key));
        let is_met = |(key, wanted): (&String, &Value)| {
            header(key).is_some_and(|value| *wanted == Value::Void || *wanted == value)
        };
        if mode.starts_with("any") { wanted.any(is_met) } else { wanted.all(is_met) }
    }
}
