//! What happens to a connection without a frame from it: heartbeats, time limits, and a close from the node.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;

use super::Amqp;
use super::channel::Channel;
use super::consume::Feed;
use super::exception::{Code, Exception};
use super::handshake::CLOSE_PATIENCE;
use super::session::{Phase, Session};
use super::wire::{FrameKind, put_frame};
use crate::broker::exchanges::RefusalKind;

const LONGEST_ROUND: Duration = Duration::from_secs(60);
/// The metadata may change with every temporary queue.
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);

impl Session {
    /// A task of its own, so that its timer costs the busy one nothing.
    pub async fn attend(self: Rc<Self>) {
        let closing = self.phase_changed.until_some(|| match &*self.phase.borrow() {
            Phase::Closing(exception) => Some(exception.clone()),
            _ => None,
        });
        let duty = async { self.say_farewell(or(closing, self.keep_watch()).await).await };
        or(self.phase_changed.until(|| matches!(*self.phase.borrow(), Phase::Over)), duty).await;
    }

    async fn say_farewell(&self, exception: Exception) {
        let (io, is_closing) =
            (self.broker.io(), || matches!(*self.phase.borrow(), Phase::Closing(_)));
        // So that the client need not publish again what is about to be confirmed.
        io.before(io.now() + CLOSE_PATIENCE, self.until_published()).await;
        if is_closing() {
            self.send_confirms();
            self.output.last_words(|out| exception.put(out, 0));
            io.sleep(CLOSE_PATIENCE).await;
        }
        if is_closing() {
            self.connection.hang_up();
        }
    }

    async fn keep_watch<T>(self: &Rc<Self>) -> T {
        let (io, timeout) = (self.broker.io(), self.broker.settings().amqp_consumer_timeout);
        let rounds = [self.terms.heartbeat.map(|it| it / 2), timeout.map(|it| it / 4)];
        let round = rounds.into_iter().flatten().fold(LONGEST_ROUND, Duration::min);
        loop {
            io.sleep(round).await;
            let now = io.now();
            if let Some(heartbeat) = self.terms.heartbeat {
                if self.listening.get().is_some_and(|since| now.since(since) > 2 * heartbeat) {
                    self.connection.explain_closing("it has missed two heartbeats");
                    self.connection.hang_up();
                    return pending().await;
                }
                if !self.output.has_spoken.get() {
                    self.output.frames(|out| put_frame(out, FrameKind::Heartbeat, 0, |_| {}));
                }
                self.output.has_spoken.set(false);
            }
            let Some(timeout) = timeout else { continue };
            for channel in self.channels.borrow().values() {
                if channel.unacked_since().is_some_and(|since| now.since(since) > timeout) {
                    let (number, millis) = (channel.number, timeout.as_millis());
                    let cause = format!(
                        "delivery acknowledgement on channel {number} timed out. Timeout value used: \
                         {millis} ms (amqp.consumer.timeout.ms)"
                    );
                    self.interrupt(channel, Code::PreconditionFailed.because(cause));
                }
            }
        }
    }

    /// Closes a channel, or the connection, for something that no frame has caused.
    pub fn interrupt(self: &Rc<Self>, channel: &Rc<Channel>, exception: Exception) {
        let (session, channel) = (self.clone(), channel.clone());
        self.broker.io().spawn(async move {
            if let Err(exception) = session.fail_channel(&channel, exception).await {
                session.fail(exception);
            }
        });
    }

    async fn review_consumers(self: Rc<Self>) {
        let consumers: Vec<_> = self.consumers.borrow().values().cloned().collect();
        for consumer in consumers {
            let queue = match &consumer.feed {
                Feed::Queue(source) => &source.queue,
                Feed::Stream(queue) => queue,
                Feed::Replies(_) => continue,
            };
            if let Err(refusal) = self.visit.queue_to_read(&queue.name).await
                && matches!(refusal.kind, RefusalKind::Forbidden)
            {
                self.interrupt(&consumer.channel, refusal.into());
            }
        }
    }
}

impl Amqp {
    /// Ends the connections and consumers whose users, hosts or permissions are gone.
    pub(super) async fn review_forever(self: Rc<Self>) {
        let (broker, mut seen) = (&self.broker, None);
        loop {
            self.attendance.until(|| !self.sessions.borrow().is_empty()).await;
            broker
                .until_metadata(|now| seen.is_none_or(|(edition, _)| edition != now.edition()))
                .await;
            let editions = (broker.metadata().edition(), broker.with_security(|it| it.edition()));
            let has_new_rules = seen.replace(editions).is_none_or(|(_, rules)| rules != editions.1);
            for session in self.sessions.borrow().values() {
                if !session.visit.is_welcome() {
                    let cause = "its virtual host, its user or that user's access to the host has been deleted";
                    session.fail(Code::ConnectionForced.because(cause));
                } else if has_new_rules
                    && !session.visit.caller().is_unrestricted()
                    && !session.consumers.borrow().is_empty()
                {
                    broker.io().spawn(session.clone().review_consumers());
                }
            }
            broker.io().sleep(REVIEW_INTERVAL).await;
        }
    }
}
