//! Direct reply-to: a reply goes straight to the channel that asked, on any shard or node, and is never stored.

use std::future::ready;
use std::pin::Pin;
use std::rc::Rc;

use bytes::Bytes;
use ringmq_record::{NodeId, Record};

use super::channel::Channel;
use super::consume::{Consumer, Feed, Request};
use super::deliver::{Handover, Taker};
use super::exception::{Code, Outcome};
use super::session::Session;
use super::wire::Table;
use crate::broker::Broker;
use crate::broker::presence::{Client, Heartbeat, Line, LineId, Whereabouts};

pub const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";
/// Tells these lines from other protocols', which a name must not lead to. The other bits are random.
const LINE_MARK: u64 = 1 << 63;

/// The broker keeps it until its consumer is forgotten.
struct ReplyLine {
    session: Rc<Session>,
    consumer: Rc<Consumer>,
}

impl Line for ReplyLine {
    fn tell(&self, letter: &Bytes) -> bool {
        let Self { session, consumer } = self;
        let Some(reply) = letter.strip_prefix(&*addressed(session.visit.host(), &[])) else {
            return false;
        };
        if !session.output.is_congested()
            && let Ok(record) = Record::unpack(&letter.slice_ref(reply))
        {
            let added_headers = Table::default();
            let handover = Handover {
                record: &record,
                queue: REPLY_QUEUE,
                is_redelivered: false,
                added_headers,
            };
            session.write_delivery(&consumer.channel, Taker::Consumer(consumer), handover);
        }
        true
    }

    fn call<'a>(&'a self, _: &'a Bytes) -> Pin<Box<dyn Future<Output = Option<Bytes>> + 'a>> {
        Box::pin(ready(None))
    }

    fn members_changed(&self, _: &str) {}
}

pub fn new_line(broker: &Broker) -> LineId {
    LineId(broker.io().random() | LINE_MARK)
}

/// What a line is told: the sender's virtual host, which must be its own, and a packed record.
/// One who only asks whether it is there sends no record.
pub fn addressed(host: &str, reply: &[u8]) -> Bytes {
    [&[host.len() as u8], host.as_bytes(), reply].concat().into()
}

/// Where a name that was made here leads.
pub fn whereabouts(name: &[u8]) -> Option<Whereabouts> {
    let rest =
        str::from_utf8(name.strip_prefix(REPLY_QUEUE.as_bytes())?).ok()?.strip_prefix('.')?;
    let (node, (shard, line)) =
        rest.split_once('.').and_then(|(node, it)| Some((node, it.split_once('.')?)))?;
    let line = u64::from_str_radix(line, 16).ok().filter(|line| line & LINE_MARK != 0)?;
    Some(Whereabouts {
        node: NodeId(node.parse().ok()?),
        shard: shard.parse().ok()?,
        line: LineId(line),
    })
}

pub async fn is_awaited(broker: &Broker, host: &str, name: &str) -> bool {
    let Some(place) = whereabouts(name.as_bytes()) else { return false };
    broker.tell_anywhere(place, addressed(host, &[])).await
}

impl Session {
    pub fn consume_replies(
        self: &Rc<Self>,
        channel: &Rc<Channel>,
        request: Request<'_>,
    ) -> Outcome {
        if channel.reply_name.borrow().is_some() {
            return Err(Code::PreconditionFailed.because("reply consumer already set"));
        }
        if !request.no_ack {
            return Err(Code::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        let id = new_line(&self.broker);
        let consumer = self.enrol(channel, Feed::Replies(id), request)?;
        let line = || {
            Rc::new(ReplyLine { session: self.clone(), consumer: consumer.clone() }) as Rc<dyn Line>
        };
        let heartbeat =
            Heartbeat { client: Client::default(), producing: Vec::new(), consuming: Vec::new() };
        self.broker
            .hear(id, line, heartbeat)
            .map_err(|error| Code::ResourceError.because(error))?;
        let name =
            format!("{REPLY_QUEUE}.{}.{}.{:x}", self.broker.node_id(), self.front.shard.0, id.0);
        channel.reply_name.replace(Some(name.into()));
        self.start(&consumer, request);
        Ok(())
    }
}
