//! Virtual hosts, exchanges, queues, bindings and policies.

pub mod changes;
mod convert;
pub mod lists;

use crate::admin::error::{ApiError, Code, shorten};
use crate::broker::exchanges::{Refusal, RefusalKind};

impl From<RefusalKind> for Code {
    fn from(kind: RefusalKind) -> Self {
        match kind {
            RefusalKind::Forbidden => Self::Forbidden,
            RefusalKind::NotFound => Self::UnknownName,
            RefusalKind::Locked | RefusalKind::Unsupported => Self::NotAllowed,
            RefusalKind::Precondition => Self::InvalidRequest,
            RefusalKind::Unavailable => Self::Unavailable,
        }
    }
}

impl From<Refusal> for ApiError {
    fn from(Refusal { kind, text }: Refusal) -> Self {
        const MAX_BYTES: usize = 2048;
        Self::new(kind.into(), if text.len() > MAX_BYTES { shorten(&text) } else { text })
    }
}
