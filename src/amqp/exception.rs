//! What closes a channel or a connection.

use std::fmt;

use super::wire::{Malformed, Method, MethodId};
use crate::broker::exchanges::{Refusal, RefusalKind};
use crate::broker::queues::QueueError;

pub type Outcome<T = ()> = Result<T, Exception>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl Code {
    pub fn because(self, cause: impl fmt::Display) -> Exception {
        Exception { code: self, cause: cause.to_string().into(), method: MethodId::default() }
    }

    pub fn closes_only_channel(self) -> bool {
        (400..500).contains(&(self as u16))
    }

    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Exception {
    pub code: Code,
    cause: Box<str>,
    /// The one that has failed, if any.
    method: MethodId,
}

impl Exception {
    pub fn during(self, method: MethodId) -> Self {
        Self { method, ..self }
    }

    /// Appends the close of a channel, or for channel 0 that of the connection.
    pub fn put(&self, out: &mut Vec<u8>, channel: u16) {
        let (text, code, MethodId(class, method)) =
            (self.to_string(), self.code as u16, self.method);
        let text = &text.as_bytes()[..text.floor_char_boundary(u8::MAX.into())];
        let close = match channel {
            0 => Method::Close { code, text, class, method },
            _ => Method::ChannelClose { code, text, class, method },
        };
        super::wire::put_method(out, channel, close);
    }

    /// Clients' names are in it, so it is escaped.
    pub fn for_log(&self) -> String {
        let text = self.to_string();
        format!("{:?}", &text[..text.floor_char_boundary(512)])
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} - {}", self.code.name(), self.cause)
    }
}

impl From<Malformed> for Exception {
    fn from(error: Malformed) -> Self {
        match error {
            Malformed::UnknownMethod(class, method) => {
                Code::CommandInvalid.because(error).during(MethodId(class, method))
            }
            Malformed::NotBasic(_) => {
                Code::UnexpectedFrame.because(format_args!("a content header is wrong: {error}"))
            }
            _ => Code::FrameError.because(format_args!("cannot decode a frame: {error}")),
        }
    }
}

impl From<Refusal> for Exception {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.kind {
            RefusalKind::Forbidden => Code::AccessRefused,
            RefusalKind::NotFound => Code::NotFound,
            RefusalKind::Locked => Code::ResourceLocked,
            RefusalKind::Precondition => Code::PreconditionFailed,
            RefusalKind::Unsupported => Code::NotImplemented,
            RefusalKind::Unavailable => Code::InternalError,
        };
        code.because(refusal)
    }
}

/// `queue` says which, as in "queue 'a' in vhost '/'".
pub fn of_queue(error: QueueError, queue: impl fmt::Display) -> Exception {
    match error {
        QueueError::Gone => Code::NotFound.because(format_args!("no {queue}")),
        QueueError::Exclusive => {
            Code::AccessRefused.because(format_args!("{queue} in exclusive use"))
        }
        QueueError::OutOfMemory => Code::ResourceError.because(format_args!("{queue}: {error}")),
        _ => Code::InternalError.because(format_args!("{queue}: {error}")),
    }
}
