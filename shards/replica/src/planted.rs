//! Bugs that a test can switch on, to show that the simulator would catch them. Only builds with
//! the `planted-bugs` feature have them.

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

#[cfg(feature = "planted-bugs")]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

/// Gives this thread's stores a bug, or none.
#[cfg(feature = "planted-bugs")]
pub fn plant(bug: Option<Bug>) {
    PLANTED.set(bug);
}

impl Bug {
    #[cfg(feature = "planted-bugs")]
    pub(crate) fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }

    #[cfg(not(feature = "planted-bugs"))]
    pub(crate) fn is_planted(self) -> bool {
        false
    }
}
