//! TLS, by rustls: certificates, and encrypted sockets on a shard's ring.

mod certificates;
mod error;
mod material;
mod records;
mod session;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use self::certificates::Certificates;
pub use self::error::{CertificateError, HandshakeError};
pub use self::material::{Authorities, Pair, name_in};
pub use self::session::{Session, ShardTls};

/// The first byte of every TLS connection.
pub const HANDSHAKE_RECORD: u8 = 0x16;

#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
