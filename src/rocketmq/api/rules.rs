//! What a request needs beyond a login. Producer groups and client ids are nobody's property, so the
//! node's own requests to clients have rules too.

use super::Request;
use super::heartbeat::FIRST_VERSION_5;
use super::reply::PUSH_REPLY;
use super::send::SendHeader;
use super::transactions::CHECK_TRANSACTION_STATE;
use crate::broker::access::{Operation, Resource};
use crate::config::Settings;
use crate::rocketmq::RocketMq;
use crate::rocketmq::codes::Refusal;
use crate::rocketmq::command::Command;
use crate::rocketmq::login::Identity;
use crate::rocketmq::topics::reply_topic;

const QUERY_OFFSET: i32 = 14;
const SEND_BACK: i32 = 36;

#[derive(Clone, Copy)]
pub(super) enum Need {
    /// The answer is the same for every user, or concerns only the connection itself.
    Login,
    /// The handler leaves out what the caller may not see.
    Filtered,
    /// The handler asks for a permission that depends on the body, or on what is stored.
    InHandler,
    Cluster(Operation),
    /// On the topic in the field `topic`.
    Topic(Operation),
    /// On the group in this field.
    Group(&'static str, Operation),
    /// Describe on the topic, unless it is one of those that every client asks for.
    Listing,
    /// Write on a send's topic.
    Destination,
    /// Write on the cluster's reply topic, whichever topic the reply names.
    Replies,
}

impl Need {
    pub fn check(self, front: &RocketMq, request: &Request) -> Result<(), Refusal> {
        let (identity, fields) = (&request.session.identity, &request.command.fields);
        let on_topic = |operation, name: &str| identity.require(operation, Resource::Topic(name));
        match self {
            Self::Login | Self::Filtered | Self::InHandler => Ok(()),
            Self::Cluster(operation) => identity.require(operation, Resource::Cluster),
            Self::Topic(operation) => on_topic(operation, fields.text("topic")?),
            Self::Group(field, operation) => {
                identity.require(operation, Resource::Group(fields.text(field)?))
            }
            Self::Listing => match fields.text("topic")? {
                name if front.built_in_topic(name).is_some() => Ok(()),
                name => on_topic(Operation::Describe, name),
            },
            Self::Destination => {
                on_topic(Operation::Write, SendHeader::of(&request.command)?.topic)
            }
            Self::Replies => on_topic(Operation::Write, &reply_topic(front.broker.settings())),
        }
    }
}

/// Whether a client may be sent a request of the node's, which can carry a message.
pub fn check_recipient(
    identity: &Identity,
    settings: &Settings,
    Command { code, fields, .. }: &Command,
) -> Result<(), Refusal> {
    match *code {
        CHECK_TRANSACTION_STATE => {
            identity.require(Operation::Write, Resource::Topic(fields.text("topic")?))
        }
        PUSH_REPLY => identity.require(Operation::Read, Resource::Topic(&reply_topic(settings))),
        _ => {
            let group = fields.text("consumerGroup").or_else(|_| fields.text("group"))?;
            identity.require(Operation::Read, Resource::Group(group))
        }
    }
}

/// Whether the client would take a refusal for an answer, and lose messages. Go takes any answer to
/// a message that it sends back for success, and Java 4.9 any error for "no offset".
pub fn misreads_refusal(Command { code, language, version, .. }: &Command) -> bool {
    match *code {
        SEND_BACK => *language == "GO",
        QUERY_OFFSET => *version < FIRST_VERSION_5,
        _ => false,
    }
}
