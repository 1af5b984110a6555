//! The requests that the node serves, as a name server and as a broker, on either port.

mod admin;
mod consumers;
pub mod filters;
mod heartbeat;
mod holding;
mod locks;
mod node;
mod offsets;
mod polling;
mod pop;
mod progress;
mod pull;
mod query;
mod reply;
mod resets;
mod retry;
pub mod routes;
pub mod rules;
mod send;
mod transactions;

use std::rc::Rc;

use ringmq_io::sync::Permit;

use self::rules::Need::*;
use self::rules::{Need, misreads_refusal};
use super::RocketMq;
use super::codes::{Refusal, Status};
use super::command::Command;
use super::session::{Responder, Session};
use crate::broker::access::Operation::*;
use crate::broker::access::Resource;
use crate::config::Auth;

pub struct Request {
    pub command: Command,
    pub session: Rc<Session>,
    /// The memory that it holds. A handler that waits for long gives that up.
    pub admission: [Option<Permit>; 2],
}

impl Request {
    /// For filtering a list.
    fn sees(&self, resource: Resource<'_>) -> bool {
        self.session.identity.may(Describe, resource)
    }

    /// Writes a change that it has made to the audit log.
    fn record(&self, change: std::fmt::Arguments<'_>) {
        self.session.identity.caller().record(change);
    }
}

fn refuse(request: &Request, responder: Responder, refusal: Refusal) {
    if !misreads_refusal(&request.command) {
        responder.answer(Err(refusal));
    }
}

/// Checks who sent a request, counts its connection, and checks all that the request needs.
pub(super) async fn begin(front: &Rc<RocketMq>, request: Request, responder: Responder) {
    let has_logins = front.broker.settings().auth == Auth::Required;
    if has_logins
        && let Err(refusal) = request.session.identity.authenticate(&request.command).await
    {
        return refuse(&request, responder, refusal);
    }
    let (broker, session) = (&front.broker, &request.session);
    if broker.is_uncounted(&session.connection, session.identity.caller().name()) {
        let user = session.identity.caller().name().map(str::to_owned);
        if let Err(reason) =
            Box::pin(broker.admit_to_quotas(&session.connection, user.as_deref())).await
        {
            session.connection.explain_closing(reason);
            return session.close();
        }
    }
    let needs = if has_logins { needs(request.command.code) } else { &[] };
    match needs.iter().try_for_each(|need| need.check(front, &request)) {
        Ok(()) => handle(front, request, responder).await,
        Err(refusal) => refuse(&request, responder, refusal),
    }
}

/// Declares each request once, with what it needs beyond a login.
///
/// A handler `in_order` is `async fn(&Rc<RocketMq>, Request, Responder)`: the connection's next
/// request begins when it returns, so it spawns whatever takes long. Any other is
/// `async fn(Rc<RocketMq>, Request) -> Outcome`, and runs as a task of its own.
macro_rules! requests {
    (
        in_order { $($ordered:literal [$($first_need:expr),+] => $first:path,)* }
        at_once { $($free:literal [$($second_need:expr),+] => $second:path,)* }
    ) => {
        /// Every request that the node serves.
        pub const REQUEST_CODES: &[i32] = &[$($ordered,)* $($free,)*];

        fn needs(code: i32) -> &'static [Need] {
            match code {
                $($ordered => &[$($first_need),+],)*
                $($free => &[$($second_need),+],)*
                _ => &[],
            }
        }

        async fn handle(front: &Rc<RocketMq>, request: Request, responder: Responder) {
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
        14 [Group("consumerGroup", Describe), Topic(Describe)] => offsets::committed_offset,
        10 [Destination] => send::send,
        310 [Destination] => send::send,
        320 [Destination] => send::send,
        15 [Group("consumerGroup", Read), Topic(Read)] => offsets::commit_offset,
        34 [InHandler] => heartbeat::heartbeat,
        36 [Group("group", Read), InHandler] => retry::send_back,
    }
    at_once {
        37 [InHandler] => transactions::end,
        11 [Group("consumerGroup", Read), Topic(Read)] => pull::pull,
        29 [Topic(Describe)] => offsets::offset_at_time,
        30 [Topic(Describe)] => offsets::max_offset,
        31 [Topic(Describe)] => offsets::min_offset,
        35 [Login] => heartbeat::unregister,
        38 [Group("consumerGroup", Describe)] => heartbeat::members,
        41 [InHandler] => locks::lock,
        42 [InHandler] => locks::unlock,
        46 [Login] => heartbeat::check_subscription,
        203 [Group("consumerGroup", Describe), Filtered] => consumers::consumer_connections,
        204 [Cluster(Describe)] => consumers::producer_connections,
        208 [Group("consumerGroup", Describe), Filtered] => progress::consume_stats,
        222 [Group("group", Read), Topic(Read)] => resets::reset_offsets,
        300 [Topic(Describe), Filtered] => consumers::groups_of_topic,
        307 [Group("consumerGroup", Describe)] => consumers::ask_consumer,
        309 [Group("consumerGroup", Read)] => consumers::ask_consumer,
        361 [Group("consumerGroup", Read), Topic(Read)] => pull::pull,
        370 [Topic(Write)] => holding::recall,
        12 [Topic(Read)] => query::by_key,
        32 [Topic(Describe)] => offsets::first_time,
        33 [InHandler] => query::by_id,
        17 [InHandler] => admin::update_topic,
        21 [Filtered] => admin::all_topics,
        26 [Cluster(DescribeConfigs)] => node::settings,
        28 [Cluster(Describe)] => node::status,
        200 [InHandler] => admin::update_group,
        201 [Filtered] => admin::all_groups,
        202 [Topic(Describe)] => admin::topic_status,
        206 [Filtered] => admin::topic_names,
        207 [Group("groupName", Delete)] => admin::delete_group,
        215 [Topic(Delete)] => admin::delete_topic,
        216 [Login] => admin::forget,
        102 [Login] => admin::forget,
        351 [Listing] => admin::topic,
        352 [Group("group", Describe)] => admin::group,
        101 [Login] => routes::stored_value,
        105 [Listing] => routes::route,
        106 [Login] => routes::cluster,
        324 [Replies] => reply::reply,
        325 [Replies] => reply::reply,
        400 [InHandler] => pop::modes::assign,
        401 [InHandler] => pop::modes::set_mode,
        200050 [Group("consumerGroup", Read), Topic(Read)] => pop::pop,
        200051 [Group("consumerGroup", Read), Topic(Read)] => pop::receipts::acknowledge,
        200053 [Group("consumerGroup", Read), Topic(Read)] => pop::receipts::change_invisibility,
        200151 [InHandler] => pop::receipts::acknowledge_batch,
    }
}
