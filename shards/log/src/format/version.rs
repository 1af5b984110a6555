//! Telling what a later release has written from what is damaged.

use std::fmt::Display;

/// The newest format that this build knows, of files and of records alike. A release that stores
/// anything that an earlier one cannot read raises it.
pub const VERSION: u8 = 1;

/// Something intact that only a later release can read. It is refused, and left as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}. Use a newer RingMQ")]
pub struct Newer(String);

impl Newer {
    pub fn check(what: impl Display, version: u32) -> Result<(), Self> {
        if version <= VERSION.into() {
            return Ok(());
        }
        Err(Self(format!(
            "{what} has format version {version}, and this build reads up to {VERSION}"
        )))
    }

    pub fn kind(what: impl Display, found: u8, last_known: u8) -> Self {
        Self(format!("{what} is of kind {found}, and this build reads up to kind {last_known}"))
    }

    pub(crate) fn fields(what: impl Display, kind: u8) -> Self {
        Self(format!(
            "{what} is of kind {kind}, with other fields than in format version {VERSION}"
        ))
    }
}
