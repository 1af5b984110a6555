//! Why something was not done. Where RabbitMQ refuses the same, the words are close to its own, as
//! some clients look for them.

use std::fmt;

use rkyv::{Archive, Deserialize, Serialize};

use crate::cluster::ChangeError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum RefusalKind {
    Forbidden,
    NotFound,
    /// The queue is another connection's.
    Locked,
    /// An argument is bad or not what it was, a condition does not hold, or a limit is reached.
    Precondition,
    Unsupported,
    /// It may have been done, and may succeed later.
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error, Archive, Serialize, Deserialize)]
#[error("{text}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub text: String,
}

impl Refusal {
    pub fn new(kind: RefusalKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }

    pub fn precondition(text: impl Into<String>) -> Self {
        Self::new(RefusalKind::Precondition, text)
    }

    pub fn forbidden(text: impl Into<String>) -> Self {
        Self::new(RefusalKind::Forbidden, text)
    }
}

impl From<ChangeError> for Refusal {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Topology(refusal) => refusal,
            _ if error.is_passing() => Self::new(RefusalKind::Unavailable, error.to_string()),
            _ => Self::precondition(error.to_string()),
        }
    }
}

/// What a refusal is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub host: &'a str,
}

impl<'a> Subject<'a> {
    pub fn queue(host: &'a str, name: &'a str) -> Self {
        Self { kind: "queue", name, host }
    }

    pub fn exchange(host: &'a str, name: &'a str) -> Self {
        Self { kind: "exchange", name, host }
    }

    pub fn policy(host: &'a str, name: &'a str) -> Self {
        Self { kind: "policy", name, host }
    }

    pub fn missing(self) -> Refusal {
        Refusal::new(RefusalKind::NotFound, format!("no {self}"))
    }

    pub(super) fn invalid(self, key: &str, fault: impl fmt::Display) -> Refusal {
        Refusal::precondition(format!("invalid arg '{key}' for {self}: {fault}"))
    }

    /// Refuses a declaration that differs from the first. `None` is an argument that is left out.
    pub(super) fn compare<T: PartialEq + fmt::Display>(
        self,
        key: &str,
        received: Option<T>,
        current: Option<T>,
    ) -> Result<(), Refusal> {
        if received == current {
            return Ok(());
        }
        let [received, current] =
            [received, current].map(|it| it.map_or("none".to_owned(), |it| format!("'{it}'")));
        Err(Refusal::precondition(format!(
            "inequivalent arg '{key}' for {self}: received {received} but current is {current}"
        )))
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, name, host } = self;
        write!(formatter, "{kind} '{}' in vhost '{}'", Printable(name), Printable(host))
    }
}

/// A client's text without control characters, so that it can go into a log's line.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| match it.is_control() {
            true => it.escape_default().fmt(formatter),
            false => it.fmt(formatter),
        })
    }
}
