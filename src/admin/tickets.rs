//! Logins that are remembered by a text that only their owner has: a session's token, or a password
//! that has been checked. Only keyed digests of those texts are kept.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ring::hmac;
use ring::rand::SystemRandom;

use crate::broker::access::{Caller, Security};

/// One more ends the oldest.
const MAX_TICKETS: usize = 4096;
/// One more ends the user's oldest, so that nobody can crowd the others out.
const MAX_TICKETS_OF_A_USER: usize = 32;

type Digest = Box<[u8]>;

struct Ticket {
    owner: Caller,
    issued: Instant,
}

pub(super) struct Tickets {
    key: hmac::Key,
    lifetime: Duration,
    issued: Mutex<HashMap<Digest, Ticket>>,
}

impl Tickets {
    pub fn new(lifetime: Duration) -> Self {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new());
        Self {
            key: key.expect("the kernel gives random bytes"),
            lifetime,
            issued: Mutex::default(),
        }
    }

    fn digest(&self, text: &[u8]) -> Digest {
        hmac::sign(&self.key, text).as_ref().into()
    }

    fn issued(&self) -> MutexGuard<'_, HashMap<Digest, Ticket>> {
        self.issued.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn issue(&self, text: &[u8], owner: Caller) {
        let mut issued = self.issued();
        let is_own = |ticket: &Ticket| ticket.owner.name() == owner.name();
        let has_many = issued.values().filter(|it| is_own(it)).count() >= MAX_TICKETS_OF_A_USER;
        if has_many || issued.len() >= MAX_TICKETS {
            let rivals = issued.iter().filter(|(_, ticket)| !has_many || is_own(ticket));
            if let Some(oldest) = rivals.min_by_key(|(_, it)| it.issued).map(|it| it.0.clone()) {
                issued.remove(&oldest);
            }
        }
        issued.insert(self.digest(text), Ticket { owner, issued: Instant::now() });
    }

    /// A ticket ends with its lifetime, its user, and any change of the user's secrets.
    pub fn owner(&self, text: &[u8], security: &Security) -> Option<Caller> {
        let issued = self.issued();
        let Ticket { owner, issued } = issued.get(&self.digest(text))?;
        let is_valid = issued.elapsed() < self.lifetime
            && owner.is_admitted(security)
            && owner.has_same_secrets(security);
        is_valid.then(|| owner.clone())
    }

    pub fn revoke(&self, text: &[u8]) {
        self.issued().remove(&self.digest(text));
    }

    pub fn revoke_if(&self, is_meant: impl Fn(&Caller) -> bool) {
        self.issued().retain(|_, ticket| !is_meant(&ticket.owner));
    }
}
