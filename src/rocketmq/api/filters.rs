//! Finding a consumer's filter, and keeping it compiled.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::Request;
use crate::broker::filter::Filter;
use crate::broker::presence::{Sought, Subscription, Terms};
use crate::rocketmq::RocketMq;
use crate::rocketmq::codes::{Refusal, Status};
use crate::rocketmq::session::Session;

/// In a pull's flag.
const HAS_SUBSCRIPTION: i32 = 4;

/// A pull can overtake the heartbeat that has its subscription.
const HEARTBEAT_PATIENCE: Duration = Duration::from_millis(500);
const MAX_CACHED_FILTER_BYTES: usize = 64 << 10;
/// How many times its text a compiled filter can take.
const FILTER_GROWTH: usize = 16;
const FILTER_ENTRY_BYTES: usize = 128;

/// Whether an `expressionType` is SQL92.
pub(super) fn is_sql(kind: Option<&str>) -> Result<bool, Refusal> {
    match kind {
        None | Some("" | "TAG") => Ok(false),
        Some("SQL92") => Ok(true),
        Some(other) => Err(Refusal::new(
            Status::SUBSCRIPTION_PARSE_FAILED,
            format!("the expression type {other:?} is neither TAG nor SQL92"),
        )),
    }
}

pub(super) fn compile(is_sql: bool, expression: &str) -> Result<Filter, Refusal> {
    let filter = if is_sql { Filter::sql(expression) } else { Filter::tags(expression) };
    filter.map_err(|error| Refusal::new(Status::SUBSCRIPTION_PARSE_FAILED, error))
}

/// A waiting pull may be the last to hold its filter, and so pays for it.
pub(super) struct Weighed {
    pub filter: Filter,
    pub bytes: usize,
}

type Compiled = HashMap<String, Rc<Weighed>>;

/// The filters that a shard has compiled: of tags, and of SQL.
#[derive(Default)]
pub struct Filters(RefCell<([Compiled; 2], usize)>);

impl Filters {
    pub(super) fn get(&self, is_sql: bool, expression: &str) -> Result<Rc<Weighed>, Refusal> {
        let (known, bytes) = &mut *self.0.borrow_mut();
        if let Some(filter) = known[usize::from(is_sql)].get(expression) {
            return Ok(filter.clone());
        }
        let filter = Rc::new(Weighed {
            filter: compile(is_sql, expression)?,
            bytes: FILTER_GROWTH * expression.len(),
        });
        if *bytes > MAX_CACHED_FILTER_BYTES {
            (*known, *bytes) = Default::default();
        }
        *bytes += FILTER_ENTRY_BYTES + expression.len();
        known[usize::from(is_sql)].insert(expression.to_owned(), filter.clone());
        Ok(filter)
    }
}

/// The subscription of a client that has sent no heartbeat on this connection, if others tell it.
async fn subscription_elsewhere(
    front: &RocketMq,
    session: &Session,
    (group, topic, version): (&str, &str, i64),
) -> Option<Subscription> {
    let census = front.broker.census(Sought::Members(group.to_owned())).await;
    let host = session.client().host;
    let neighbours = census.sightings.iter().filter(|it| it.client.host == host);
    let mut found: Vec<_> = neighbours.filter_map(|it| it.terms.subscription(topic)).collect();
    if found.iter().any(|it| it.version == version) {
        found.retain(|it| it.version == version);
    }
    let newest = *found.iter().max_by_key(|it| it.version)?;
    let is_certain = found.iter().all(|it| it.meaning() == newest.meaning());
    (is_certain && newest.version >= version).then(|| newest.clone())
}

/// The filter of this client's own subscription, whatever the group's other members say.
pub(super) async fn filter_of(
    front: &RocketMq,
    Request { command, session, .. }: &Request,
    (group, topic, flag): (&str, &str, i32),
) -> Result<Rc<Weighed>, Refusal> {
    let (broker, fields, line) = (&front.broker, &command.fields, session.line());
    if flag & HAS_SUBSCRIPTION != 0 {
        let expression = fields.get("subscription").unwrap_or_default();
        // Go's push consumer labels every pull TAG.
        let terms = broker.terms(line, group);
        let own = terms.as_ref().and_then(|terms| terms.subscription(topic));
        let is_own_sql = own.is_some_and(|it| it.is_sql && it.expression == expression);
        return front.filters.get(is_own_sql || is_sql(fields.get("expressionType"))?, expression);
    }
    let version = fields.optional("subVersion")?.unwrap_or(0);
    let is_current =
        |terms: &Terms| terms.subscription(topic).is_some_and(|it| it.version >= version);
    if !broker.terms(line, group).is_some_and(|terms| is_current(&terms)) {
        let elsewhere = Box::pin(subscription_elsewhere(front, session, (group, topic, version)));
        if let Some(found) = elsewhere.await {
            return front.filters.get(found.is_sql, &found.expression);
        }
        let heard = broker.until_terms(line, group, is_current);
        broker.io().before(broker.io().now() + HEARTBEAT_PATIENCE, heard).await;
    }
    match broker.terms(line, group).as_ref().and_then(|terms| terms.subscription(topic)) {
        Some(own) if own.version >= version => front.filters.get(own.is_sql, &own.expression),
        Some(_) => Err(Refusal::new(
            Status::SUBSCRIPTION_NOT_LATEST,
            "the consumer's subscription is newer than its last heartbeat",
        )),
        None => Err(Refusal::new(
            Status::SUBSCRIPTION_NOT_EXIST,
            format!("no heartbeat of this consumer has subscribed group {group} to topic {topic}"),
        )),
    }
}
