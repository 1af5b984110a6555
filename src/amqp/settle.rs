//! Acks and their kin, and the transactions that hold them and publishes back.

use std::rc::Rc;

use futures_util::future::join_all;
use ringmq_io::Moment;

use super::Amqp;
use super::channel::{Channel, Mode};
use super::consume::{Consumer, Feed, Source};
use super::exception::{Code, Outcome};
use super::message::Draft;
use super::outbox::Parcel;
use super::routing::Target;
use super::session::Session;
use super::wire::Method;
use crate::broker::queues::{Receipt, Resolution};
use crate::broker::remote::Fault;

/// A delivery that the client has yet to settle.
pub struct Unacked {
    /// `None` for a stream's, whose ack only makes room for another.
    pub lease: Option<(Rc<Source>, Receipt)>,
    /// `None` for a get's.
    pub consumer: Option<Rc<Consumer>>,
    pub since: Moment,
}

#[derive(Default)]
pub struct Transaction {
    /// Each with whether it is mandatory.
    publishes: Vec<(Parcel, bool)>,
    settlements: Vec<(u64, Unacked, Resolution)>,
    /// Why a publish of the commit that is under way has failed.
    pub fault: Option<Fault>,
}

impl Transaction {
    pub fn hold(
        &mut self,
        front: &Amqp,
        draft: &Draft<'_>,
        targets: Vec<Target>,
        is_mandatory: bool,
    ) -> Outcome {
        let cause = "the open transactions hold all the memory that --memory allows them; commit more often";
        let memory = front.spare_memory(Parcel::bytes(draft, &targets));
        let memory = memory.ok_or_else(|| Code::PreconditionFailed.because(cause))?;
        self.publishes.push((Parcel { record: draft.to_record(), targets, memory }, is_mandatory));
        Ok(())
    }
}

impl Channel {
    pub fn select_transactions(&self) -> Outcome<Method<'static>> {
        match &mut *self.mode.borrow_mut() {
            mode @ Mode::Plain => *mode = Mode::Transactional(Transaction::default()),
            Mode::Transactional(_) => {}
            Mode::Confirming(_) => {
                return Err(
                    Code::PreconditionFailed.because("cannot switch from confirm to tx mode")
                );
            }
        }
        Ok(Method::TxSelectOk)
    }

    fn take_transaction(&self) -> Outcome<Transaction> {
        match &mut *self.mode.borrow_mut() {
            Mode::Transactional(transaction) => Ok(std::mem::take(transaction)),
            _ => Err(Code::PreconditionFailed.because("channel is not transactional")),
        }
    }

    pub fn roll_back(&self) -> Outcome<Method<'static>> {
        let settlements = self.take_transaction()?.settlements.into_iter();
        self.unacked.borrow_mut().extend(settlements.map(|(tag, unacked, _)| (tag, unacked)));
        Ok(Method::TxRollbackOk)
    }
}

impl Session {
    pub fn settle(
        &self,
        channel: &Channel,
        tag: u64,
        multiple: bool,
        resolution: Resolution,
    ) -> Outcome {
        let (unacked, mode) = (&mut *channel.unacked.borrow_mut(), &mut *channel.mode.borrow_mut());
        let mut settle = |tag, delivery| match mode {
            Mode::Transactional(transaction) => {
                transaction.settlements.push((tag, delivery, resolution))
            }
            _ => self.resolve(channel, delivery, resolution),
        };
        let named = unacked.remove(&tag);
        if named.is_none() && !(multiple && tag == 0) {
            return Err(
                Code::PreconditionFailed.because(format_args!("unknown delivery tag {tag}"))
            );
        }
        while multiple
            && let Some(first) = unacked.first_entry().filter(|it| tag == 0 || *it.key() < tag)
        {
            let (tag, delivery) = first.remove_entry();
            settle(tag, delivery);
        }
        named.into_iter().for_each(|delivery| settle(tag, delivery));
        Ok(())
    }

    fn resolve(
        &self,
        channel: &Channel,
        Unacked { lease, consumer, .. }: Unacked,
        resolution: Resolution,
    ) {
        if let Some((source, receipt)) = lease {
            source.worker.settle(receipt, resolution);
            if resolution != Resolution::Accept && !source.is_unflushed.replace(true) {
                self.unflushed.borrow_mut().push(source);
            }
        }
        if let Some(consumer) = consumer {
            let was_full = !consumer.has_room();
            consumer.load.update(|load| load - 1);
            channel.load.update(|load| load - 1);
            if matches!(consumer.feed, Feed::Stream(_)) {
                consumer.pay_for_load();
            }
            if was_full {
                self.credit();
            }
        }
    }

    pub fn recover(&self, channel: &Channel) {
        for delivery in channel.unacked.take().into_values() {
            self.resolve(channel, delivery, Resolution::Release);
        }
    }

    /// The acks follow the publishes, so a failure in between repeats work and loses none.
    pub async fn commit(self: &Rc<Self>, channel: &Rc<Channel>) -> Outcome<Method<'static>> {
        let Transaction { publishes, settlements, .. } = channel.take_transaction()?;
        for (Parcel { record, mut targets, memory: _memory }, is_mandatory) in publishes {
            let draft = Draft::of(&record);
            if targets.is_empty() && is_mandatory {
                self.give_back(channel, &draft).await;
            }
            self.submit(channel, &draft, &mut targets).await;
        }
        self.until_published_on(channel).await;
        if let Some(fault) = channel.take_transaction()?.fault {
            return Err(
                Code::PreconditionFailed.because(format_args!("partial tx completion: {fault}"))
            );
        }
        if !settlements.is_empty() {
            for (_, delivery, resolution) in settlements {
                self.resolve(channel, delivery, resolution);
            }
            let sources: Vec<_> = channel.sources.borrow().values().cloned().collect();
            let flush = async |source: &Rc<Source>| source.committed(source.worker.flush().await);
            join_all(sources.iter().map(flush)).await.into_iter().collect::<Outcome>()?;
        }
        Ok(Method::TxCommitOk)
    }
}
