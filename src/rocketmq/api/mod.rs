//! The requests that the node serves, as a name server and as a broker, on either port.

mod admin;
pub mod consumers;
mod heartbeat;
pub mod holding;
mod locks;
mod offsets;
pub mod pull;
mod query;
mod reply;
mod retry;
pub mod routes;
pub mod send;
mod transactions;

use std::rc::Rc;

use ringmq_io::sync::Permit;

use super::RocketMq;
use super::codes::{Refusal, Status};
use super::command::Command;
use super::session::{Responder, Session};

pub struct Request {
    pub command: Command,
    pub session: Rc<Session>,
    /// The memory that it holds. A handler that waits for long gives that up.
    pub admission: [Option<Permit>; 2],
}

impl Request {
    pub(super) fn new(
        command: Command,
        session: Rc<Session>,
        admission: [Option<Permit>; 2],
    ) -> Self {
        Self { command, session, admission }
    }
}

/// Declares each request once.
///
/// A handler `in_order` is `async fn(&Rc<RocketMq>, Request, Responder)`: the connection's next
/// request begins when it returns, so it spawns whatever takes long. Any other is
/// `async fn(Rc<RocketMq>, Request) -> Outcome`, and runs as a task of its own.
macro_rules! requests {
    (in_order { $($ordered:literal => $first:path,)* } at_once { $($free:literal => $second:path,)* }) => {
        pub(super) async fn begin(front: &Rc<RocketMq>, request: Request, responder: Responder) {
            match request.command.code {
                $($ordered => $first(front, request, responder).await,)*
                $($free => {
                    let answering = $second(front.clone(), request);
                    front.broker.io().spawn(async move { responder.answer(answering.await) });
                })*
                code => {
                    let remark = format!("request code {code} is not supported");
                    responder.answer(Err(Refusal::new(Status::REQUEST_CODE_NOT_SUPPORTED, remark)));
                }
            }
        }
    };
}

requests! {
    in_order {
        14 => offsets::committed_offset,
        10 => send::send,
        310 => send::send,
        320 => send::send,
        15 => offsets::commit_offset,
        34 => heartbeat::heartbeat,
        36 => retry::send_back,
    }
    at_once {
        37 => transactions::end,
        11 => pull::pull,
        29 => offsets::offset_at_time,
        30 => offsets::max_offset,
        31 => offsets::min_offset,
        35 => heartbeat::unregister,
        38 => heartbeat::members,
        41 => locks::lock,
        42 => locks::unlock,
        46 => heartbeat::check_subscription,
        203 => consumers::consumer_connections,
        204 => consumers::producer_connections,
        208 => consumers::consume_stats,
        222 => consumers::reset_offsets,
        300 => consumers::groups_of_topic,
        307 => consumers::ask_consumer,
        309 => consumers::ask_consumer,
        361 => pull::pull,
        370 => holding::recall,
        12 => query::by_key,
        32 => admin::first_time,
        33 => query::by_id,
        17 => admin::update_topic,
        21 => admin::all_topics,
        26 => admin::node_settings,
        28 => admin::node_status,
        200 => admin::update_group,
        201 => admin::all_groups,
        202 => admin::topic_status,
        206 => admin::topic_names,
        207 => admin::delete_group,
        215 => admin::delete_topic,
        216 => admin::forget,
        102 => admin::forget,
        351 => admin::topic,
        352 => admin::group,
101 => routes::stored_value,
        105 => routes::route,
        106 => routes::cluster,
        324 => reply::reply,
        325 => reply::reply,
    }
}
