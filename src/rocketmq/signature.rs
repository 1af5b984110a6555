//! A request's signature: an HMAC-SHA1 of its fields' values, in the order of their names, and then
//! its body. It covers neither the request's code nor those names, and it can be replayed.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, Mac};
use sha1::Sha1;

use super::command::{Command, MAX_FIELDS};

pub const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
const SECURITY_TOKEN: &str = "SecurityToken";
/// Whoever has seen these can repeat the request, so they are passed on to nobody.
pub const CREDENTIAL_FIELDS: [&str; 3] = [ACCESS_KEY, SIGNATURE, SECURITY_TOKEN];

/// RocketMQ 4.9.4.
const FIRST_TO_SIGN_EVERY_FIELD: i32 = 401;
const DIGEST_BYTES: usize = 20;
/// A shard turns to its other work after this much of a body.
const SLICE_BYTES: usize = 64 << 10;

/// Whether the client adds this field only after signing. Java signs it too when it sends the same
/// request again.
fn is_added_late(command: &Command, name: &str) -> bool {
    match name {
        "__ZONE_NAME" | "__ZONE_MODE" => true,
        SECURITY_TOKEN => command.language == "GO",
        "_UNIQUE_KEY_QUERY" => command.version < FIRST_TO_SIGN_EVERY_FIELD,
        _ => false,
    }
}

/// A user's secret, ready to check signatures.
pub struct Key(Hmac<Sha1>);

impl Key {
    pub fn new(secret: &[u8]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("HMAC takes a key of any length"))
    }

    /// `None` if a field is given twice, since a handler might then read a value that no rule saw.
    fn hash_fields(&self, command: &Command, with_late: bool) -> Option<Hmac<Sha1>> {
        let mut fields = [("", ""); MAX_FIELDS];
        fields.iter_mut().zip(command.fields.iter()).for_each(|(slot, field)| *slot = field);
        let fields = &mut fields[..command.fields.iter().count().min(MAX_FIELDS)];
        fields.sort_unstable();
        if fields.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return None;
        }
        let mut hash = self.0.clone();
        for &(name, value) in &*fields {
            if name != SIGNATURE && (with_late || !is_added_late(command, name)) {
                hash.update(value.as_bytes());
            }
        }
        Some(hash)
    }

    /// It awaits `pause` between the slices of a large body.
    pub async fn has_signed(&self, command: &Command, pause: impl AsyncFn()) -> bool {
        let mut claimed = [0; DIGEST_BYTES];
        let text = command.fields.get(SIGNATURE).unwrap_or_default();
        if BASE64_STANDARD.decode_slice(text, &mut claimed) != Ok(DIGEST_BYTES) {
            return false;
        }
        let verify = async |with_late| {
            let Some(mut hash) = self.hash_fields(command, with_late) else { return false };
            for slice in command.body.chunks(SLICE_BYTES) {
                hash.update(slice);
                if slice.len() == SLICE_BYTES {
                    pause().await;
                }
            }
            hash.verify_slice(&claimed).is_ok()
        };
        let has_late = || command.fields.iter().any(|(name, _)| is_added_late(command, name));
        verify(false).await || has_late() && verify(true).await
    }
}
