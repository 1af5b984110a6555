//! Users, ACLs and quotas.

pub mod acls;
pub mod quotas;
pub mod users;

use super::refusal::Refusal;
use crate::broker::access::SecurityError;
use crate::cluster::ChangeError;

impl From<SecurityError> for Refusal {
    fn from(error: SecurityError) -> Self {
        ChangeError::from(error).into()
    }
}

fn invalid(reason: impl Into<String>) -> Refusal {
    SecurityError::Invalid(reason.into()).into()
}
