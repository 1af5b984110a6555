//! Checks and routes a message that has arrived whole.

use std::rc::Rc;

use super::assembly::Arrival;
use super::channel::{Channel, Mode};
use super::exception::{Code, Outcome};
use super::message::{Draft, Message, Publication};
use super::replies::{self, REPLY_QUEUE};
use super::routing::{Target, route};
use super::session::Session;
use super::wire::{Method, Properties, Table};
use crate::broker::exchanges::{MAX_LIFETIME_MS, Router};

const NO_ROUTE: u16 = 312;

/// A connection's buffers, which one publish after another uses.
#[derive(Default)]
pub struct Scratch {
    pub arrival: Option<Box<Arrival>>,
    router: Router,
    targets: Vec<Target>,
    envelope: Vec<u8>,
}

impl Scratch {
    /// Before the connection waits, which may be for long.
    pub fn trim(&mut self) {
        self.targets.clear();
        self.targets.shrink_to(16);
        self.envelope.clear();
        self.envelope.shrink_to(512);
    }
}

impl Session {
    pub async fn publish(
        self: &Rc<Self>,
        channel: &Rc<Channel>,
        message: Publication<'_>,
        is_mandatory: bool,
        scratch: &mut Scratch,
    ) -> Outcome {
        let reply_name = self.check(channel, &message)?;
        let mut message = message;
        message.properties.reply_to =
            reply_name.as_deref().map(str::as_bytes).or(message.properties.reply_to);
        if !self.find_targets(&message, scratch)? {
            // It may have been declared through another node a moment ago.
            Box::pin(self.visit.find_exchange(message.exchange)).await?;
            if !self.find_targets(&message, scratch)? {
                let (name, host) = (message.exchange, self.visit.host());
                return Err(
                    Code::NotFound.because(format_args!("no exchange '{name}' in vhost '{host}'"))
                );
            }
        }
        let Scratch { targets, envelope, .. } = scratch;
        let draft = Draft::new(&self.broker, &message, None, envelope);
        if let Mode::Transactional(transaction) = &mut *channel.mode.borrow_mut() {
            return transaction.hold(&self.front, &draft, std::mem::take(targets), is_mandatory);
        }
        if targets.is_empty() && is_mandatory {
            Box::pin(self.give_back(channel, &draft)).await;
        }
        self.submit(channel, &draft, targets).await;
        Ok(())
    }

    /// Gives what `reply-to` stands for, if that is not itself.
    fn check(&self, channel: &Channel, message: &Publication<'_>) -> Outcome<Option<Rc<str>>> {
        let (properties, user) = (&message.properties, &self.terms.user);
        let cause = match (properties.user_id, message.lifetime()) {
            (Some(claimed), _) if claimed != user.as_bytes() => {
                let claimed = String::from_utf8_lossy(claimed);
                self.visit
                    .caller()
                    .record_refusal(format_args!("a publish with user-id {claimed:?}"));
                format!("user_id property set to '{claimed}' but authenticated user was '{user}'")
            }
            (_, Err(text)) => format!(
                "invalid expiration '{}': not a number of milliseconds",
                text.escape_ascii()
            ),
            (_, Ok(Some(millis))) if millis > MAX_LIFETIME_MS as u64 => {
                format!("invalid expiration '{millis}': more than ten years")
            }
            _ if properties.reply_to != Some(REPLY_QUEUE.as_bytes()) => return Ok(None),
            _ => match channel.reply_name.borrow().clone() {
                None => "fast reply consumer does not exist".to_owned(),
                name => return Ok(name),
            },
        };
        Err(Code::PreconditionFailed.because(cause))
    }

    /// Says whether the exchange is known here.
    fn find_targets(&self, message: &Publication<'_>, scratch: &mut Scratch) -> Outcome<bool> {
        let (metadata, Scratch { router, targets, .. }) = (self.broker.metadata(), scratch);
        let host = metadata.topology().host(self.visit.host());
        let Some((host, exchange)) = host.and_then(|it| Some((it, it.exchange(message.exchange)?)))
        else {
            return Ok(false);
        };
        self.visit.check_publish(exchange)?;
        targets.clear();
        match message.exchange.is_empty().then(|| replies::whereabouts(message.key)).flatten() {
            Some(requester) => targets.push(Target::Requester(requester, host.name.clone())),
            None => route(&self.broker, (host, exchange), message, |_| true, (router, targets))?,
        }
        Ok(true)
    }

    /// Returns a mandatory message that no queue takes.
    pub async fn give_back(&self, channel: &Channel, draft: &Draft<'_>) {
        if self.output.is_congested() {
            self.output.until_room_for_deliveries().await;
        }
        let record = draft.to_record();
        let message = Message::of(&self.broker, &record, "");
        let (exchange, key, body) = (message.exchange, message.key, message.body());
        let method = Method::Return { code: NO_ROUTE, text: "NO_ROUTE", exchange, key };
        if channel.is_open() {
            let send = |properties: &Properties<'_>| {
                self.output.content(channel.number, method, properties, body)
            };
            message.with_properties(Table::default(), |_| true, send);
        }
    }
}
