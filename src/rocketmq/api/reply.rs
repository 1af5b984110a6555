//! Request-reply. A reply goes straight to the client that asked, on any node, and is not stored.

use std::rc::Rc;

use bytes::BytesMut;

use super::Request;
use super::send::{SendHeader, check_size};
use crate::broker::presence::{Client, Heartbeat};
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::command::Command;
use crate::rocketmq::message::{Message, Properties};
use crate::rocketmq::session::Session;
use crate::rocketmq::{Outcome, RocketMq};

pub(super) const PUSH_REPLY: i32 = 326;
const REQUESTER: &str = "REPLY_TO_CLIENT";
const MAX_NAME_BYTES: usize = 255;

/// A request names its sender, whose first heartbeat may come later than the reply.
pub(super) fn note_requester(
    front: &RocketMq,
    session: &Rc<Session>,
    group: &str,
    message: &Message,
) {
    if let Some(id) = message.properties.get(REQUESTER)
        && id.len().max(group.len()) <= MAX_NAME_BYTES
        && front.broker.last_heard(session.line()).is_none()
    {
        let client = Client { id: id.to_owned(), ..session.client() };
        let heartbeat =
            Heartbeat { client, producing: vec![group.to_owned()], consuming: Vec::new() };
        // Without memory for it, the reply is refused.
        front.hear(session, heartbeat).ok();
    }
}

pub async fn reply(front: Rc<RocketMq>, request: Request) -> Outcome {
    let header = SendHeader::of(&request.command)?;
    check_size(&front, &request.command.body)?;
    let now = front.broker.io().unix_millis();
    let mut properties = Properties::parse(header.properties.as_bytes());
    properties.set("PUSH_REPLY_TIME", now);
    properties.check().map_err(|fault| Refusal::new(Status::MESSAGE_ILLEGAL, fault))?;
    let requester = properties.get(REQUESTER).ok_or_else(|| {
        Refusal::new(Status::SYSTEM_ERROR, format!("the reply has no property {REQUESTER}"))
    })?;
    let mut text = BytesMut::new();
    properties.encode(&mut text);
    let push = Command::request(PUSH_REPLY)
        .with("producerGroup", header.group)
        .with("topic", header.topic)
        .with("defaultTopic", header.template)
        .with("defaultTopicQueueNums", header.template_queues)
        .with("queueId", header.queue)
        .with("sysFlag", header.system_flag)
        .with("bornTimestamp", header.born_time)
        .with("flag", header.flag)
        .with("properties", String::from_utf8_lossy(&text))
        .with("reconsumeTimes", header.reconsume_times)
        .with("unitMode", false)
        .with("bornHost", request.session.peer)
        .with("storeHost", front.here())
        .with("storeTimestamp", now)
        .with_body(request.command.body.clone());
    let failed = |why: &str| {
        Refusal::new(Status::SYSTEM_ERROR, format!("the reply did not reach {requester:?}: {why}"))
    };
    let response = front.call_client(requester, push).await.map_err(|it| failed(&it.remark))?;
    if response.code != Status::SUCCESS.0 {
        return Err(failed(response.remark.as_deref().unwrap_or("it refused")));
    }
    Ok(Command::success()
        .with("msgId", 0)
        .with("queueId", header.queue.max(0))
        .with("queueOffset", 0))
}
