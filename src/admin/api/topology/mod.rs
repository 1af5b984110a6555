//! Virtual hosts, exchanges, queues, bindings and policies.

pub mod changes;
mod convert;
pub mod lists;

use std::sync::Arc;

use crate::admin::error::{ApiError, Code, shorten};
use crate::admin::request::Request;
use crate::broker::exchanges::{Refusal, RefusalKind};
use crate::cluster::Metadata;

async fn metadata(request: &Request) -> Result<Arc<Metadata>, ApiError> {
    request.service.gateway.call(async |broker| broker.fresh_metadata().await).await
}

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
