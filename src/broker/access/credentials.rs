//! SCRAM's arithmetic (RFC 5802), and made-up credentials for users that have none.

use std::num::NonZeroU32;

use ring::rand::SystemRandom;
use ring::{digest, hmac, pbkdf2};

use super::{Credential, Mechanism, Secret, Security};
use crate::cluster::security::Outline;

const ITERATIONS: u32 = 8192;

fn algorithms(mechanism: Mechanism) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match mechanism {
        Mechanism::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        Mechanism::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

fn digest_of(mechanism: Mechanism) -> &'static digest::Algorithm {
    algorithms(mechanism).0.digest_algorithm()
}

pub(super) fn sign(mechanism: Mechanism, key: &[u8], message: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(algorithms(mechanism).0, key), message)
}

pub(super) fn hash(mechanism: Mechanism, key: &[u8]) -> Secret {
    Secret::new(digest::digest(digest_of(mechanism), key).as_ref())
}

pub(super) fn random_text() -> String {
    let bytes = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
    base36(&bytes.expect("the kernel has random bytes").expose())
}

/// 130 of the bits, which is how Kafka's Java client makes a salt.
fn base36(random: &[u8]) -> String {
    let mut number: [u8; 17] = std::array::from_fn(|at| random[at]);
    number[0] &= 0b11;
    let mut digits = Vec::new();
    while number.iter().any(|byte| *byte != 0) {
        let remainder = number.iter_mut().fold(0, |carry, byte| {
            let part = carry << 8 | u32::from(*byte);
            *byte = (part / 36) as u8;
            part % 36
        });
        digits.extend(char::from_digit(remainder, 36));
    }
    digits.into_iter().rev().collect()
}

/// For a password that the client has hashed. `None` if that cannot be the mechanism's hash.
pub fn credential_from_salted(
    mechanism: Mechanism,
    salt: &[u8],
    iterations: u32,
    salted: &[u8],
) -> Option<Credential> {
    let is_hash = salted.len() == digest_of(mechanism).output_len();
    is_hash.then(|| from_salted(mechanism, salt, iterations, salted))
}

fn from_salted(mechanism: Mechanism, salt: &[u8], iterations: u32, salted: &[u8]) -> Credential {
    Credential {
        salt: salt.to_vec(),
        iterations,
        stored_key: hash(mechanism, sign(mechanism, salted, b"Client Key").as_ref()),
        server_key: Secret::new(sign(mechanism, salted, b"Server Key").as_ref()),
    }
}

/// Takes milliseconds.
pub(super) fn derive(
    mechanism: Mechanism,
    salt: &[u8],
    iterations: u32,
    password: &Secret,
) -> Credential {
    let mut salted = vec![0; digest_of(mechanism).output_len()];
    let rounds = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    pbkdf2::derive(algorithms(mechanism).1, rounds, salt, password.expose(), &mut salted);
    from_salted(mechanism, salt, iterations, &salted)
}

/// Takes milliseconds.
pub(super) fn create(mechanism: Mechanism, password: &Secret) -> Credential {
    derive(mechanism, random_text().as_bytes(), ITERATIONS, password)
}

/// A user's credential, or else one that looks like some user's and that nothing matches. Every
/// node makes up the same for a name, each time.
pub(super) fn real_or_decoy(security: &Security, name: &str, mechanism: Mechanism) -> Credential {
    let noise = |part: u8| {
        let message = [&[mechanism as u8, part], name.as_bytes()].concat();
        sign(Mechanism::Sha512, security.decoy_key(), &message)
    };
    let outlines = security.outlines().filter(|outline| outline.mechanism == mechanism);
    let pick = noise(0).as_ref()[..4].iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte));
    let Outline { iterations, salt_bytes, .. } = outlines
        .clone()
        .nth(pick % outlines.count().max(1))
        .unwrap_or(Outline { mechanism, iterations: ITERATIONS, salt_bytes: None });
    let mut salt = [noise(1).as_ref(), noise(2).as_ref()].concat();
    match salt_bytes {
        Some(length) => salt.truncate(length),
        None => salt = base36(&salt).into_bytes(),
    }
    // No hash is empty. The decoy is made for real users too, so that both take as long.
    let (stored_key, server_key) = (Secret::new([]), Secret::new([]));
    let decoy = Credential { salt, iterations, stored_key, server_key };
    security.user(name).and_then(|user| user.credential(mechanism)).unwrap_or(&decoy).clone()
}
