//! Transactional messages: the half message, its producer's decision, and the check-back.

use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use ringmq_record::{Offset, Timestamp};

use super::Request;
use super::holding::number;
use crate::broker::access::Operation;
use crate::broker::holding::{Decision, Held, Inquiry};
use crate::broker::locator::widen;
use crate::broker::remote::{FaultKind, PartitionKey};
use crate::broker::{self, PartitionError};
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::login::Identity;
use crate::rocketmq::message::{
    DELAY_LEVEL, Locator, Message, MessageId, Position, TRANSACTION_BITS, UNIQUE_KEY,
};
use crate::rocketmq::{Outcome, RocketMq};

pub(super) const CHECK_TRANSACTION_STATE: i32 = 39;

const IS_HALF: &str = "TRAN_MSG";
const GROUP: &str = "PGROUP";
const IMMUNITY: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
const CHECKS: &str = "TRANSACTION_CHECK_TIMES";

/// The values of the [`TRANSACTION_BITS`], which are also the decisions.
const UNKNOWN: i32 = 0;
const PREPARED: i32 = 4;
const COMMITTED: i32 = 8;
const ROLLED_BACK: i32 = 12;

/// Old consumers send a failed message back with the properties that it came with.
pub(super) fn is_half(message: &Message) -> bool {
    let properties = &message.properties;
    properties.get(IS_HALF).is_some_and(|text| text.eq_ignore_ascii_case("true"))
        && !(message.reconsume_times > 0 && properties.get(DELAY_LEVEL).is_some())
}

pub(super) fn forget_transaction(message: &mut Message) {
    message.properties.remove(IS_HALF);
}

fn set_state(message: &mut Message, state: i32) {
    message.system_flag = message.system_flag & !TRANSACTION_BITS | state;
}

impl RocketMq {
    /// The message is held as consumers are to see it.
    pub(super) async fn begin_transaction(
        &self,
        queue: PartitionKey,
        mut message: Message,
        due: Option<Timestamp>,
    ) -> Result<Held, Refusal> {
        let (broker, metadata) = (&self.broker, self.broker.metadata());
        let group = message.properties.get(GROUP).map(str::to_owned).ok_or_else(|| {
            let remark = format!("a half message needs the property {GROUP}, its producer group");
            Refusal::new(Status::MESSAGE_ILLEGAL, remark)
        })?;
        let immunity = number(&message.properties, IMMUNITY)?.and_then(|it| it.try_into().ok());
        let wait =
            immunity.map_or(broker.settings().rocketmq_transaction_timeout, Duration::from_secs);
        // They say where it belongs, if it is never decided.
        let topic = metadata.topic_by_id(queue.topic).ok_or(PartitionError::Unknown)?;
        message.properties.set("REAL_TOPIC", topic.name());
        message.properties.set("REAL_QID", queue.index);
        forget_transaction(&mut message);
        set_state(&mut message, COMMITTED);
        let first_check = Timestamp(broker.io().unix_millis()).after(wait);
        Ok(broker.hold_half(queue, message.into_record(), due, &group, first_check).await?)
    }

    /// Has this shard's half messages checked with their producers.
    pub fn serve_inquiries(self: &Rc<Self>) {
        let front = Rc::downgrade(self);
        self.broker.inquire_with(Box::new(move |inquiry| {
            let front = front.upgrade();
            Box::pin(async move {
                if let Some(front) = front {
                    front.check_back(inquiry).await;
                }
            })
        }));
    }

    /// The answer comes as a request of the producer's own. Without one, the check is repeated.
    async fn check_back(&self, inquiry: Inquiry) -> Option<()> {
        let Inquiry { held: Held { partition, offset }, destination, record, number } = inquiry;
        let (locator, metadata) =
            (self.locator(partition, offset).await.ok()?, self.broker.metadata());
        let topic = metadata.topic_by_id(destination.topic)?.name();
        let (mut message, mut body) = (Message::from_record(record, self.here()), BytesMut::new());
        message.properties.set(IS_HALF, true);
        message.properties.set(CHECKS, number);
        set_state(&mut message, PREPARED);
        message.encode(Position { topic, queue: destination.index, offset, locator }, &mut body);
        let id = MessageId(message.store_host, locator).to_string();
        let unique_key = message.properties.get(UNIQUE_KEY).unwrap_or(&id);
        let check = Command::one_way(CHECK_TRANSACTION_STATE)
            .with("topic", topic)
            .with("bname", &self.broker.settings().rocketmq_broker_name)
            .with("tranStateTableOffset", offset)
            .with("commitLogOffset", locator.0)
            .with("msgId", unique_key)
            .with("transactionId", unique_key)
            .with("offsetMsgId", &id)
            .with_body(body);
        self.tell_producer(message.properties.get(GROUP)?, check).await.then_some(())
    }

    /// Anybody can name any producer group, so a decision needs the permission that sending did.
    async fn may_decide(&self, identity: &Identity, held: Held) -> Result<bool, Refusal> {
        if identity.caller().is_unrestricted() {
            return Ok(true);
        }
        let destination = match self.broker.held_message(held).await {
            Err(fault) if fault.kind == FaultKind::OutOfRange => return Ok(false),
            outcome => outcome?.0,
        };
        let metadata = self.broker.metadata();
        let topic = metadata.topic_by_id(destination.topic).ok_or(PartitionError::Unknown)?;
        identity.require_unnamed(Operation::Write, topic.name()).map(|()| true)
    }

    async fn decide(
        &self,
        identity: &Identity,
        locator: Locator,
        group: &str,
        decision: Decision,
    ) -> Result<bool, Refusal> {
        let broker = &self.broker;
        let (partition, low) = self.resolve(locator).await?;
        let decide = async |offset: Offset| {
            let held = Held { partition, offset };
            if !self.may_decide(identity, held).await? {
                return Ok(false);
            }
            broker.decide(held, group, decision).await.map_err(|fault| match fault.kind {
                FaultKind::NotAllowed => Refusal::new(Status::SYSTEM_ERROR, fault),
                _ => fault.into(),
            })
        };
        if decide(low).await? {
            return Ok(true);
        }
        let end =
            broker.find_anywhere(&[partition], broker::Position::End).await.pop().transpose()?;
        let offset = widen(low, end.flatten().unwrap_or(low));
        Ok(offset != low && decide(offset).await?)
    }
}

pub async fn end(front: Rc<RocketMq>, request: Request) -> Outcome {
    let fields = &request.command.fields;
    let decision = match fields.value("commitOrRollback")? {
        UNKNOWN => return Ok(Command::success()),
        COMMITTED => Decision::Commit,
        ROLLED_BACK => Decision::Rollback,
        other => {
            let remark = format!("commitOrRollback must be 0, 8 or 12, not {other}");
            return Err(Refusal::new(Status::SYSTEM_ERROR, remark));
        }
    };
    let locator = Locator(fields.value("commitLogOffset")?);
    if front
        .decide(&request.session.identity, locator, fields.text("producerGroup")?, decision)
        .await?
    {
        return Ok(Command::success());
    }
    let remark = format!("no transaction is open at {}: the first decision stands", locator.0);
    Err(Refusal::new(Status::ILLEGAL_OPERATION, remark))
}
