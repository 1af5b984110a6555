//! `ringmq transaction`.

use super::client::transaction_path;
use super::session::{Consent, Outcome, Session};
use super::terminal::{self, escape, or_dash, titled_table};
use crate::admin::model::{
    AbortTransaction, AbortedTransaction, Transaction, TransactionList, TransactionState,
};

pub const EXAMPLES: &str = "\
Examples:
  ringmq transaction list
  ringmq transaction abort billing-7 --yes";

/// A table names this many of a transaction's partitions.
const SHOWN_PARTITIONS: usize = 3;

#[derive(clap::Subcommand)]
pub enum TransactionCommand {
    /// List the Kafka transactions that have not ended, oldest first
    #[command(alias = "ls", after_help = "Examples:\n  ringmq transaction list --json")]
    List,
    /// Abort a producer's open transaction, as its timeout would
    #[command(after_help = "Examples:\n  ringmq transaction abort billing-7 --yes")]
    Abort {
        /// The producer's transactional id
        id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl TransactionCommand {
    pub fn run(self, mut session: Session) -> Outcome {
        match self {
            Self::List => {
                let list: TransactionList = session.client.get("transactions")?;
                let titles = ["ID", "STATE", "AGE", "TIMEOUT", "HELD-BACK", "PARTITIONS"];
                session.show(&list, |it| titled_table(titles, it.transactions.iter().map(row)))?;
                if list.truncated {
                    terminal::note("Younger transactions are left out.");
                }
                Ok(())
            }
            Self::Abort { id, consent } => {
                consent.ask(&format!("Abort the transaction of {id}, and discard its records?"))?;
                let path = format!("{}/abort", transaction_path(&id));
                let done: AbortedTransaction = session.client.post(&path, &AbortTransaction {})?;
                session.show(&done, |_| format!("Aborted the transaction of {}.\n", escape(&id)))
            }
        }
    }
}

fn row(it: &Transaction) -> [String; 6] {
    let state = match it.state {
        TransactionState::Open => "open",
        TransactionState::Committing => "committing",
        TransactionState::Aborting => "aborting",
    };
    let seconds = |millis: u64| format!("{:.1} s", millis as f64 / 1000.0);
    let held_back: i64 = it.partitions.iter().filter_map(|partition| partition.held_back).sum();
    let shown = it.partitions.iter().take(SHOWN_PARTITIONS);
    let mut names: Vec<_> = shown.map(|it| format!("{}-{}", it.topic, it.partition)).collect();
    if it.partitions.len() > SHOWN_PARTITIONS {
        names.push(format!("{} more", it.partitions.len() - SHOWN_PARTITIONS));
    }
    let (age, timeout) = (seconds(it.age_ms), seconds(it.timeout_ms));
    [it.id.clone(), state.into(), age, timeout, held_back.to_string(), or_dash(&names.join(", "))]
}
