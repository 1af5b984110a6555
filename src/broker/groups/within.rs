//! Committing offsets within a transaction, which its coordinator must first vouch for.

use ringmq_record::ProducerLife;

use super::pending::Ticket;
use super::{Caller, GroupError, NewOffset, Outcome};
use crate::broker::Broker;
use crate::broker::transactions::{Enrolment, Participant, TransactionError};

/// Withdraws an attempt whose request is given up.
struct Withdrawal(Broker, Ticket);

impl Drop for Withdrawal {
    fn drop(&mut self) {
        self.0.with_groups(|table, _| table.attempts.withdraw(self.1));
    }
}

/// The transaction that offsets are committed within.
pub struct Within {
    pub transactional_id: String,
    pub producer: ProducerLife,
    pub enrolment: Enrolment,
}

/// Why none of a transaction's offsets were taken.
#[derive(Debug, thiserror::Error)]
pub enum PendingError {
    #[error(transparent)]
    Group(#[from] GroupError),
    #[error(transparent)]
    Transaction(TransactionError),
}

impl Broker {
    /// As [`Self::commit_offsets`], but the offsets count only if the transaction commits.
    pub async fn commit_offsets_within(
        &self,
        group: &str,
        Within { transactional_id, producer, enrolment }: Within,
        caller: Option<Caller>,
        offsets: Vec<NewOffset>,
    ) -> Result<Vec<Outcome<()>>, PendingError> {
        self.prepare_commit(group, caller.as_ref()).await?;
        let (home, group) = (self.home(group)?, group.to_owned());
        let work = move |broker: &Broker| {
            let broker = broker.clone();
            async move {
                broker.until_loaded(home.partition, home.place).await?;
                // First, as the marker can overtake the answer of the transaction's coordinator.
                let ticket = broker
                    .with_groups(|table, _| table.attempts.begin(producer.id, home.partition));
                let _withdrawal = Withdrawal(broker.clone(), ticket);
                let participants = vec![Participant::Group(group.as_str().into())];
                let enrolled = broker.enrol(&transactional_id, producer, participants, enrolment);
                let number = enrolled.await.map_err(PendingError::Transaction)?;
                let queued = broker.with_groups(|table, world| {
                    table.commit_pending(&group, (ticket, number), caller.as_ref(), offsets, world)
                });
                Ok(broker.note_refusal(&group, async { queued?.once_durable().await }.await)?)
            }
        };
        self.begin_on(self.owner(home.place), work).await.await
    }
}
