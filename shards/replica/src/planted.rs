//! Bugs that a test can switch on, to show that the simulator would catch them. A release build
//! does not have them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A leader answers `acks=all` once it has synced by itself.
    AcknowledgeAlone,
    /// A follower answers appends before it has synced them.
    AnswerBeforeSync,
    /// A voter does not compare the candidate's log with its own.
    VoteForAnyLog,
    /// A leader answers a read without checking that it still leads.
    SkipLeaderCheck,
    /// A new leader does not recognise retries of batches that it has not applied yet.
    ForgetProducersInFlight,
}

#[cfg(debug_assertions)]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

/// Gives this thread's stores a bug, or none.
#[cfg(debug_assertions)]
pub fn plant(bug: Option<Bug>) {
    PLANTED.set(bug);
}

impl Bug {
    #[cfg(debug_assertions)]
    pub(crate) fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    #[cfg(not(debug_assertions))]
    pub(crate) fn is_planted(self) -> bool {
        false
    }
}
