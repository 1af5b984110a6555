//! Why a request was refused, and the API's error for each of the broker's.

use hyper::StatusCode;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::broker::access::SecurityError;
use crate::broker::remote::{Fault, FaultKind};
use crate::cluster::ChangeError;

/// The most of a client's text that an error repeats.
const MAX_QUOTED_CHARS: usize = 250;

/// The body of every refusal.
#[derive(Debug, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: Code,
    pub message: String,
    /// The index of the record that a produce was refused for. None of the request was stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<usize>,
    /// How many records a produce had stored when it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored: Option<usize>,
    /// A topic whose name is close to one that does not exist. Not every caller may hear of it.
    #[serde(skip)]
    pub(super) suggestion: Option<Box<str>>,
}

/// What a program can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidRequest,
    InvalidName,
    InvalidSetting,
    InvalidRecord,
    LoginRequired,
    WrongLogin,
    /// Too many wrong passwords, or logins at once.
    TooManyLogins,
    /// The user lacks a permission.
    Forbidden,
    ForeignHost,
    CrossSite,
    NotAllowed,
    UnknownPath,
    UnknownTopic,
    UnknownPartition,
    UnknownGroup,
    UnknownNode,
    UnknownTransaction,
    UnknownMessage,
    UnknownUser,
    /// Of a virtual host, an exchange, a queue or a policy.
    UnknownName,
    WrongMethod,
    SlowRequest,
    TopicExists,
    UserExists,
    GroupActive,
    /// The transaction has ended, or is ending.
    NotOpen,
    /// A promotion or a recovery would lose more than it has been allowed to.
    Unsafe,
    LimitReached,
    TooLarge,
    NotJson,
    OffsetOutOfRange,
    Unreadable,
    Unavailable,
    /// Nothing was done, and the same request may succeed soon.
    Busy,
    TimedOut,
    DiskFull,
    /// Also what a client makes of a code that is newer than it.
    #[serde(other)]
    Internal,
}

impl Code {
    pub(super) fn status(self) -> StatusCode {
        match self {
            Self::InvalidRequest
            | Self::InvalidName
            | Self::InvalidSetting
            | Self::InvalidRecord => StatusCode::BAD_REQUEST,
            Self::LoginRequired | Self::WrongLogin => StatusCode::UNAUTHORIZED,
            Self::TooManyLogins => StatusCode::TOO_MANY_REQUESTS,
            Self::Forbidden | Self::ForeignHost | Self::CrossSite | Self::NotAllowed => {
                StatusCode::FORBIDDEN
            }
            Self::UnknownPath
            | Self::UnknownTopic
            | Self::UnknownPartition
            | Self::UnknownGroup
            | Self::UnknownTransaction
            | Self::UnknownMessage
            | Self::UnknownUser
            | Self::UnknownName
            | Self::UnknownNode => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::SlowRequest => StatusCode::REQUEST_TIMEOUT,
            Self::TopicExists
            | Self::UserExists
            | Self::GroupActive
            | Self::NotOpen
            | Self::Unsafe
            | Self::LimitReached => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotJson => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::OffsetOutOfRange => StatusCode::RANGE_NOT_SATISFIABLE,
            Self::Unreadable | Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Unavailable | Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            Self::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        }
    }
}

impl From<FaultKind> for Code {
    fn from(kind: FaultKind) -> Self {
        match kind {
            FaultKind::NotLeader | FaultKind::Unavailable => Self::Unavailable,
            FaultKind::Undecided => Self::TimedOut,
            FaultKind::Loading => Self::Busy,
            FaultKind::UnknownTopic => Self::UnknownTopic,
            FaultKind::UnknownPartition => Self::UnknownPartition,
            FaultKind::UnknownGroup => Self::UnknownGroup,
            FaultKind::InvalidName => Self::InvalidName,
            FaultKind::InvalidRecord => Self::InvalidRecord,
            FaultKind::NotAllowed => Self::NotAllowed,
            FaultKind::GroupActive => Self::GroupActive,
            FaultKind::TooLarge => Self::TooLarge,
            FaultKind::OutOfRange => Self::OffsetOutOfRange,
            FaultKind::OutOfMemory | FaultKind::QueueFull => Self::LimitReached,
            FaultKind::DiskFull => Self::DiskFull,
            FaultKind::Unreadable => Self::Unreadable,
            FaultKind::Other => Self::Internal,
        }
    }
}

impl ApiError {
    pub(super) fn new(code: Code, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), record: None, stored: None, suggestion: None }
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self::new(Code::InvalidRequest, message)
    }

    pub(super) fn busy(reason: &str) -> Self {
        Self::new(Code::Busy, format!("{reason}; try again"))
    }

    pub(super) fn in_partition(self, partition: i32) -> Self {
        Self { message: format!("partition {partition}: {}", self.message), ..self }
    }

    pub(super) fn with_suggestion_if(mut self, is_visible: impl Fn(&str) -> bool) -> Self {
        if let Some(topic) = self.suggestion.take().filter(|topic| is_visible(topic)) {
            self.message += &format!("; did you mean {topic:?}?");
        }
        self
    }

    pub(super) fn for_record(self, index: usize) -> Self {
        Self { record: Some(index), ..self }
    }
}

impl From<Fault> for ApiError {
    fn from(fault: Fault) -> Self {
        Self::new(fault.kind.into(), fault.message)
    }
}

impl From<ChangeError> for ApiError {
    fn from(error: ChangeError) -> Self {
        let code = match error {
            ChangeError::InvalidName(_) => Code::InvalidName,
            ChangeError::Exists(_) => Code::TopicExists,
            ChangeError::Unknown => Code::UnknownTopic,
            ChangeError::UnknownNode(_) => Code::UnknownNode,
            ChangeError::InvalidPartitions(_)
            | ChangeError::NoMorePartitions { .. }
            | ChangeError::InvalidReplicas { .. }
            | ChangeError::InvalidAssignment(_)
            | ChangeError::NoMove
            | ChangeError::AlreadyPreferred
            | ChangeError::NotInSync
            | ChangeError::CannotDrain(_) => Code::InvalidRequest,
            ChangeError::TooManyPartitions { .. } => Code::LimitReached,
            ChangeError::Setting(_) => Code::InvalidSetting,
            ChangeError::DeletionDisabled
            | ChangeError::Internal
            | ChangeError::OwnedByQueue(_) => Code::NotAllowed,
            ChangeError::Topology(ref refusal) => refusal.kind.into(),
            ChangeError::Security(ref error) => match error {
                SecurityError::Invalid(_) | SecurityError::NoCredential => Code::InvalidRequest,
                SecurityError::UnknownUser => Code::UnknownUser,
                SecurityError::UserExists => Code::UserExists,
                SecurityError::TooMany(_) => Code::LimitReached,
                SecurityError::Busy => Code::Busy,
            },
            ChangeError::NoController => Code::Unavailable,
            // Only a node that joins is refused for these.
            ChangeError::DuplicateId(..)
            | ChangeError::AddressInUse(..)
            | ChangeError::Removed(_)
            | ChangeError::Incompatible(..)
            | ChangeError::TooManyNodes(_) => Code::Internal,
            ChangeError::Storage(error) => FaultKind::from(error).into(),
        };
        Self::new(code, error)
    }
}

/// The front of a text that a client can make long.
pub(super) fn shorten(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text.to_owned(),
    }
}

pub(super) fn quote(text: &str) -> String {
    format!("{:?}", shorten(text))
}
