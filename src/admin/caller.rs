//! Who sent a request, and what they may do.

use std::net::SocketAddr;
use std::sync::Arc;

use super::error::{ApiError, Code};
use crate::broker::access::{self, Denied, Operation, Resource, Security};

/// The other end of a connection.
#[derive(Clone)]
pub(super) struct Peer {
    pub address: SocketAddr,
    pub is_encrypted: bool,
    /// The user that its verified certificate names.
    pub certified: Option<String>,
}

/// It can be cloned into work for a shard.
#[derive(Clone)]
pub(super) struct Caller {
    pub identity: access::Caller,
    /// As it was when the request arrived.
    pub security: Arc<Security>,
}

impl Caller {
    /// For filtering a list: a no is not audited.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.identity.may(&self.security, operation, resource)
    }

    pub fn require(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ApiError> {
        let checked = self.identity.check(&self.security, operation, resource);
        checked.map_err(|denied| forbidden(denied, resource))
    }

    pub fn require_creation(&self, topic: &str) -> Result<(), ApiError> {
        let checked = self.identity.check_create_topic(&self.security, topic);
        checked.map_err(|denied| forbidden(denied, Resource::Topic(topic)))
    }
}

fn forbidden(denied: Denied, resource: Resource<'_>) -> ApiError {
    ApiError::new(Code::Forbidden, denied.about(resource))
}
