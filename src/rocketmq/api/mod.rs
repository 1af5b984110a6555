//! The requests that the node serves, as a name server and as a broker, on either port.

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
    }
    at_once {
    }
}
