//! The server's side of a SCRAM exchange (RFC 5802), without channel binding.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::credentials::{self, hash, sign};
use super::{Caller, Credential, Login, LoginError, Mechanism, Security};

/// An exchange between the server's first message and the client's last.
pub struct Scram {
    mechanism: Mechanism,
    name: String,
    /// The start of the client's first message, which its last repeats.
    header: String,
    client_nonce: String,
    nonce: String,
    /// The rest of the client's first message, and the server's.
    transcript: String,
}

impl Scram {
    /// Reads the client's first message and gives the answer, which is alike for any name.
    pub fn begin(
        security: &Security,
        mechanism: Mechanism,
        first: &[u8],
    ) -> Option<(Self, String)> {
        Self::begin_with(mechanism, first, &credentials::random_text(), |name| {
            credentials::real_or_decoy(security, name, mechanism)
        })
    }

    fn begin_with(
        mechanism: Mechanism,
        first: &[u8],
        own_nonce: &str,
        find: impl FnOnce(&str) -> Credential,
    ) -> Option<(Self, String)> {
        let first = str::from_utf8(first).ok()?;
        let (acting_as, bare) =
            first.strip_prefix("n,").or(first.strip_prefix("y,"))?.split_once(',')?;
        let mut fields = bare.split(',');
        let escaped = fields.next()?.strip_prefix("n=")?;
        let client_nonce = fields.next()?.strip_prefix("r=")?;
        let is_oneself = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(escaped);
        if !is_oneself || client_nonce.is_empty() {
            return None;
        }
        let name = escaped.replace("=2C", ",").replace("=3D", "=");
        let Credential { salt, iterations, .. } = find(&name);
        let nonce = format!("{client_nonce}{own_nonce}");
        let answer = format!("r={nonce},s={},i={iterations}", BASE64_STANDARD.encode(salt));
        let exchange = Self {
            mechanism,
            name,
            header: first[..first.len() - bare.len()].to_owned(),
            client_nonce: client_nonce.to_owned(),
            nonce,
            transcript: format!("{bare},{answer}"),
        };
        Some((exchange, answer))
    }

    /// Checks the client's last message, and gives the server's.
    pub async fn finish<S: Fn(Duration) -> F, F: Future<Output = ()>>(
        self,
        login: &Login<'_, S>,
        last: &[u8],
    ) -> Result<(Caller, String), LoginError> {
        // Looked up again, as the password may have been changed meanwhile.
        let credential = credentials::real_or_decoy(&login.security, &self.name, self.mechanism);
        let answer = self.verify(&credential, last);
        let is_right = answer.is_some();
        let caller = login.with_proof(&self.name, move || is_right).await?;
        Ok((caller, answer.ok_or(LoginError::Refused)?))
    }

    fn verify(&self, credential: &Credential, last: &[u8]) -> Option<String> {
        let (unsigned, proof) = str::from_utf8(last).ok()?.rsplit_once(",p=")?;
        let mut fields = unsigned.split(',');
        let header = BASE64_STANDARD.decode(fields.next()?.strip_prefix("c=")?).ok()?;
        let nonce = fields.next()?.strip_prefix("r=")?;
        // librdkafka before 2.6.1 puts its own part in twice.
        let is_ours = nonce
            .strip_suffix(&self.nonce)
            .is_some_and(|extra| extra.is_empty() || extra == self.client_nonce);
        let signed = format!("{},{unsigned}", self.transcript);
        let signature = |key: &[u8]| sign(self.mechanism, key, signed.as_bytes());
        let (proof, mask) =
            (BASE64_STANDARD.decode(proof).ok()?, signature(credential.stored_key.expose()));
        let client_key: Vec<u8> = proof.iter().zip(mask.as_ref()).map(|(a, b)| a ^ b).collect();
        let is_right = hash(self.mechanism, &client_key) == credential.stored_key
            && proof.len() == client_key.len();
        (is_right && is_ours && header == self.header.as_bytes()).then(|| {
            format!("v={}", BASE64_STANDARD.encode(signature(credential.server_key.expose())))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Secret;

    /// The numbers are those of RFC 7677, section 3.
    #[test]
    fn the_standard_exchange_passes_and_no_changed_message_does() {
        const OWN_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let salt = BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let known = credentials::derive(Mechanism::Sha256, &salt, 4096, &Secret::new("pencil"));
        let begin = |first: &str| {
            Scram::begin_with(Mechanism::Sha256, first.as_bytes(), OWN_NONCE, |_| known.clone())
        };
        let (exchange, _) = begin("n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
        let last = format!(
            "c=biws,r=rOprNGfwEbeRWgbNEkqO{OWN_NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
        );
        let answer = exchange.verify(&known, last.as_bytes());
        assert_eq!(answer.unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        for at in 0..last.len() {
            let mut changed = last.clone().into_bytes();
            changed[at] ^= 1;
            assert_eq!(exchange.verify(&known, &changed), None, "byte {at}");
            assert_eq!(exchange.verify(&known, &last.as_bytes()[..at]), None, "cut at {at}");
        }
        for first in ["", "n,,", "n,,n=u,r=", "p=tls-unique,,n=u,r=x", "n,a=admin,n=u,r=x"] {
            assert!(begin(first).is_none(), "{first}");
        }
        assert_eq!(begin("n,,n=a=2Cb=3D2C,r=x").unwrap().0.name, "a,b=2C");
    }
}
