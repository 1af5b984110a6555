//! What each request needs permission for, with Kafka's operations and error codes.
//!
//! A rule stands between a request and its handler. It refuses the request, or takes out of it what
//! the caller may not touch and mends the response. An API without a rule does not compile.

mod cluster;
mod groups;
mod share;
mod topics;
mod transactions;

use std::cell::Ref;

use kafka_protocol::messages::{self as wire, RequestHeader};
use kafka_protocol::protocol::{Request, StrBytes};

use super::{Kafka, errors};
use crate::broker::access::{Caller, Denied, Operation, Resource};

/// The value of a field of authorized operations that the request did not ask for.
const NOT_ASKED: i32 = i32::MIN;

pub(super) enum Verdict<'a, Response> {
    Pass,
    Refuse(Response),
    /// The handler answers what is left of the request, and this completes its response.
    Amend(Box<dyn FnOnce(&mut Response) + 'a>),
}

impl<'a, Response> Verdict<'a, Response> {
    fn amend(mend: impl FnOnce(&mut Response) + 'a) -> Self {
        Self::Amend(Box::new(mend))
    }

    /// For a request that needs one permission as a whole.
    fn of(checked: Result<(), Denied>, refusal: impl FnOnce(Denied) -> Response) -> Self {
        checked.map_or_else(|denied| Self::Refuse(refusal(denied)), |()| Self::Pass)
    }
}

pub(super) trait Guarded: Request {
    /// Not called for callers to whom ACLs do not apply.
    fn screen<'a>(&mut self, kafka: &'a Kafka, version: i16) -> Verdict<'a, Self::Response>;
}

/// A request that its handler gets as it came.
pub(super) trait Unscreened: Guarded {}

/// A request that only [`Kafka::guarded`] can open.
pub(super) struct Sealed<R>(RequestHeader, R);

impl<R> Sealed<R> {
    pub fn new(header: RequestHeader, body: R) -> Self {
        Self(header, body)
    }

    pub fn client_id(&self) -> String {
        self.0.client_id.as_deref().unwrap_or_default().to_owned()
    }
}

macro_rules! without_screening {
    ($($request:ident),+) => {$(
        impl Unscreened for wire::$request {}

        impl Guarded for wire::$request {
            fn screen<'a>(&mut self, _: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
                Verdict::Pass
            }
        }
    )+};
}

// These come before a login.
without_screening!(ApiVersionsRequest, SaslHandshakeRequest, SaslAuthenticateRequest);
// Any client needs the nodes' addresses.
without_screening!(DescribeClusterRequest);
// Their handlers check each topic as they look it up: on the tuned paths, across a session, or
// while the response is being written.
without_screening!(ProduceRequest, FetchRequest, MetadataRequest, DescribeConfigsRequest);
without_screening!(DescribeTopicPartitionsRequest);

impl Kafka {
    /// Not to be held while waiting.
    pub(super) fn caller(&self) -> Ref<'_, Caller> {
        self.caller.borrow()
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.broker.with_security(|security| self.caller().is_admitted(security))
    }

    /// Leaves no trace, for sifting lists.
    pub(super) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.broker.permits(&self.caller(), operation, resource)
    }

    /// Writes a refusal to the audit log.
    #[inline]
    pub(super) fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Denied> {
        self.broker.authorize(&self.caller(), operation, resource)
    }

    pub(super) fn check_create_topic(&self, name: &str) -> Result<(), Denied> {
        self.broker.with_security(|security| self.caller().check_create_topic(security, name))
    }

    /// What the caller may do to a resource, as a bit for each of Kafka's codes.
    pub(super) fn operations(&self, resource: Resource<'_>) -> i32 {
        self.broker.with_security(|security| {
            let caller = self.caller();
            let codes = caller.operations(security, resource).map(super::acl_codes::of_operation);
            codes.fold(0, |bits, code| bits | 1 << code)
        })
    }

    /// Has `handle` answer as much of a request as its rule lets through.
    pub(super) async fn guarded<R: Guarded>(
        &self,
        sealed: Sealed<R>,
        handle: impl AsyncFnOnce(R) -> R::Response,
    ) -> R::Response {
        let (Sealed(header, mut request), is_unrestricted) =
            (sealed, self.caller().is_unrestricted());
        let verdict = match is_unrestricted && self.is_admitted() {
            true => Verdict::Pass,
            false => request.screen(self, header.request_api_version),
        };
        // It shares the frame, which a handler that waits gives up.
        drop(header);
        let mend = match verdict {
            Verdict::Pass => None,
            Verdict::Amend(mend) => Some(mend),
            Verdict::Refuse(response) => return response,
        };
        let mut response = handle(request).await;
        if let Some(mend) = mend {
            mend(&mut response);
        }
        response
    }
}

/// Takes the items that are denied out of a request.
fn withhold<T>(items: &mut Vec<T>, check: impl Fn(&T) -> Result<(), Denied>) -> Vec<(T, Denied)> {
    let mut withheld = Vec::new();
    for item in std::mem::take(items) {
        match check(&item) {
            Ok(()) => items.push(item),
            Err(denied) => withheld.push((item, denied)),
        }
    }
    withheld
}

fn code(denied: Denied) -> i16 {
    errors::of_denial(denied).code()
}

fn reason(denied: Denied) -> Option<StrBytes> {
    Some(denied.to_string().into())
}

/// A response, or a part of one, that has only an error's code and text.
macro_rules! refused {
    ($type:ty, $denied:expr) => {
        <$type>::default().with_error_code(code($denied)).with_error_message(reason($denied))
    };
}
use refused;
