//! Consumer groups.

mod types;

pub use self::types::*;
