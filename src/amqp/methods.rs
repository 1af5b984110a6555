//! Gives each method to its handler. No arm is a wildcard, so a new method does not compile without one.

use std::rc::Rc;

use super::channel::Channel;
use super::consume::Request;
use super::declare::arguments_of;
use super::exception::{Code, Outcome};
use super::publish::Scratch;
use super::session::{Ending, Session};
use super::wire::{Method, MethodId};
use crate::broker::access::Secret;
use crate::broker::exchanges::{Binding, Destination, NewExchange, NewQueue};
use crate::broker::monitor::{FrontEnd, RequestKind};
use crate::broker::queues::Resolution;
use crate::config::Auth;

const CONNECTION_CLASS: u16 = 10;

fn refusal(requeue: bool) -> Resolution {
    if requeue { Resolution::Release } else { Resolution::Reject }
}

fn kind_of(method: &Method<'_>) -> RequestKind {
    match method {
        Method::Get { .. } => RequestKind::Fetch,
        Method::Consume { .. } | Method::Cancel { .. } | Method::Qos { .. } => {
            RequestKind::Rebalance
        }
        Method::TxSelect | Method::TxCommit | Method::TxRollback => RequestKind::Transaction,
        _ => RequestKind::Admin,
    }
}

impl Session {
    pub async fn take_connection_method(&self, payload: &[u8]) -> Outcome<Option<Ending>> {
        let method = Method::decode(payload)?;
        let outcome = match method {
            Method::Close { .. } => return Ok(Some(Ending::Asked)),
            Method::CloseOk if !self.is_open() => return Ok(Some(Ending::Unasked)),
            _ if !self.is_open() => Ok(()),
            Method::UpdateSecret { secret, .. } => self.check_secret(secret.0).await,
            // A client may say that it is short of something too. Its reading paces the node anyway.
            Method::Blocked { .. } | Method::Unblocked => Ok(()),
            _ => Err(match method.id() {
                MethodId(CONNECTION_CLASS, _) => Code::CommandInvalid,
                _ => Code::ChannelError,
            }
            .because(format_args!(
                "unexpected {} on channel 0 of an open connection",
                method.name()
            ))),
        };
        outcome.map(|()| None).map_err(|exception| exception.during(method.id()))
    }

    /// A login outlasts its password, so there is nothing to renew.
    async fn check_secret(&self, secret: &[u8]) -> Outcome {
        if self.broker.settings().auth == Auth::Required {
            let login = self.broker.login(self.visit.caller().origin());
            let checked = login.with_password(&self.terms.user, Secret::new(secret)).await;
            checked.map_err(|error| {
                Code::NotAllowed.because(format_args!("new secret refused: {error}"))
            })?;
        }
        self.output.method(0, Method::UpdateSecretOk);
        Ok(())
    }

    pub async fn take_method(
        self: &Rc<Self>,
        channel: &Rc<Channel>,
        payload: &[u8],
        scratch: &mut Scratch,
    ) -> Outcome {
        let method = Method::decode(payload)?;
        let outcome = match self.handle_at_once(channel, method, scratch) {
            Some(outcome) => outcome,
            None => Box::pin(self.handle_and_count(channel, method)).await,
        };
        outcome.map_err(|exception| exception.during(method.id()))
    }

    /// The methods that come with every message.
    fn handle_at_once(
        &self,
        channel: &Channel,
        method: Method<'_>,
        scratch: &mut Scratch,
    ) -> Option<Outcome> {
        Some(match method {
            Method::Publish { is_immediate: true, .. } => {
                Err(Code::NotImplemented.because("immediate=true"))
            }
            Method::Publish { exchange, key, is_mandatory, .. } => {
                self.expect_content(channel, (exchange, key, is_mandatory), scratch);
                Ok(())
            }
            Method::Ack { tag, multiple } => {
                self.settle(channel, tag, multiple, Resolution::Accept)
            }
            Method::Nack { tag, multiple, requeue } => {
                self.settle(channel, tag, multiple, refusal(requeue))
            }
            Method::Reject { tag, requeue } => self.settle(channel, tag, false, refusal(requeue)),
            _ => return None,
        })
    }

    async fn handle_and_count(
        self: &Rc<Self>,
        channel: &Rc<Channel>,
        method: Method<'_>,
    ) -> Outcome {
        let began = self.broker.io().turn_began();
        let outcome = self.handle(channel, method).await;
        self.broker.count_request(FrontEnd::Amqp, kind_of(&method), began);
        if let Some(answer) = outcome? {
            self.answer(channel, answer);
        }
        self.output.until_room_for_answers().await;
        Ok(())
    }

    /// Gives the answer, unless none is wanted or the handler has sent it.
    async fn handle(
        self: &Rc<Self>,
        channel: &Rc<Channel>,
        method: Method<'_>,
    ) -> Outcome<Option<Method<'static>>> {
        let visit = &self.visit;
        let to_exchange = |destination: &str, source: &str, key: &str, arguments| -> Outcome<_> {
            let (source, key, arguments) = (source.into(), key.into(), arguments_of(arguments)?);
            Ok(Binding {
                destination: Destination::Exchange(destination.into()),
                source,
                key,
                arguments,
            })
        };
        let (answer, no_wait) = match method {
            Method::ChannelOpen => {
                return Err(Code::ChannelError.because("second 'channel.open' seen"));
            }
            Method::ChannelClose { .. } => return self.close_channel(channel).await.map(|()| None),
            Method::ChannelCloseOk | Method::FlowOk { .. } | Method::CancelOk { .. } => {
                return Ok(None);
            }
            Method::Flow { is_active: true } => (Method::FlowOk { is_active: true }, false),
            Method::Flow { is_active: false } => {
                return Err(Code::NotImplemented.because("active=false"));
            }
            Method::AccessRequest => (Method::AccessRequestOk { ticket: 1 }, false),

            Method::ExchangeDeclare { name, is_passive: true, no_wait, .. } => {
                visit.find_exchange(name).await?;
                (Method::ExchangeDeclareOk, no_wait)
            }
            Method::ExchangeDeclare {
                name,
                kind,
                is_durable,
                is_auto_delete,
                is_internal,
                no_wait,
                arguments,
                ..
            } => {
                let (name, kind, arguments) = (name.into(), kind.into(), arguments_of(arguments)?);
                let exchange =
                    NewExchange { name, kind, is_durable, is_auto_delete, is_internal, arguments };
                visit.declare_exchange(exchange).await?;
                (Method::ExchangeDeclareOk, no_wait)
            }
            Method::ExchangeDelete { name, if_unused, no_wait } => {
                visit.remove_exchange(name, if_unused).await?;
                (Method::ExchangeDeleteOk, no_wait)
            }
            Method::ExchangeBind { destination, source, key, no_wait, arguments } => {
                visit.bind(to_exchange(destination, source, key, arguments)?).await?;
                (Method::ExchangeBindOk, no_wait)
            }
            Method::ExchangeUnbind { destination, source, key, no_wait, arguments } => {
                visit.remove_binding(to_exchange(destination, source, key, arguments)?).await?;
                (Method::ExchangeUnbindOk, no_wait)
            }

            Method::QueueDeclare { name, is_passive: true, no_wait, .. } => {
                return self.find_queue(channel, name, no_wait).await.map(|()| None);
            }
            Method::QueueDeclare {
                name,
                is_durable,
                is_exclusive,
                is_auto_delete,
                no_wait,
                arguments,
                ..
            } => {
                let (name, arguments) = (name.into(), arguments_of(arguments)?);
                let queue = NewQueue { name, is_durable, is_exclusive, is_auto_delete, arguments };
                return self.declare_queue(channel, queue, no_wait).await.map(|()| None);
            }
            Method::QueueBind { queue, exchange, key, no_wait, arguments } => {
                visit.bind(channel.binding(queue, exchange, key, arguments)?).await?;
                (Method::QueueBindOk, no_wait)
            }
            Method::QueueUnbind { queue, exchange, key, arguments } => {
                visit.remove_binding(channel.binding(queue, exchange, key, arguments)?).await?;
                (Method::QueueUnbindOk, false)
            }
            Method::QueuePurge { name, no_wait } => {
                (self.purge_queue(channel, name).await?, no_wait)
            }
            Method::QueueDelete { name, if_unused, if_empty, no_wait } => {
                (self.delete_queue(channel, name, if_unused, if_empty).await?, no_wait)
            }

            Method::Qos { bytes: 0, count, is_global } => {
                self.set_prefetch(channel, count, is_global).await?;
                (Method::QosOk, false)
            }
            Method::Qos { bytes, .. } => {
                return Err(
                    Code::NotImplemented.because(format_args!("prefetch_size!=0 ({bytes})"))
                );
            }
            Method::Consume {
                queue, consumer, no_ack, is_exclusive, no_wait, arguments, ..
            } => {
                let request = Request { tag: consumer, no_ack, is_exclusive, no_wait, arguments };
                return self.consume(channel, queue, request).await.map(|()| None);
            }
            Method::Cancel { consumer, no_wait } => {
                return self.cancel(channel, consumer, no_wait).await.map(|()| None);
            }
            Method::Get { queue, no_ack } => {
                return self.get(channel, queue, no_ack).await.map(|()| None);
            }
            Method::Recover { requeue: false } | Method::RecoverAsync { requeue: false } => {
                return Err(Code::NotImplemented.because("requeue=false"));
            }
            Method::Recover { .. } | Method::RecoverAsync { .. } => {
                self.recover(channel);
                (Method::RecoverOk, matches!(method, Method::RecoverAsync { .. }))
            }

            Method::ConfirmSelect { no_wait } => (channel.select_confirms()?, no_wait),
            Method::TxSelect => (channel.select_transactions()?, false),
            Method::TxCommit => (self.commit(channel).await?, false),
            Method::TxRollback => (channel.roll_back()?, false),

            Method::Publish { .. }
            | Method::Ack { .. }
            | Method::Nack { .. }
            | Method::Reject { .. } => {
                unreachable!("these are handled at once")
            }
            Method::Start { .. }
            | Method::StartOk { .. }
            | Method::Secure { .. }
            | Method::SecureOk { .. }
            | Method::Tune { .. }
            | Method::TuneOk { .. }
            | Method::Open { .. }
            | Method::OpenOk
            | Method::Close { .. }
            | Method::CloseOk
            | Method::Blocked { .. }
            | Method::Unblocked
            | Method::UpdateSecret { .. }
            | Method::UpdateSecretOk => {
                return Err(Code::CommandInvalid
                    .because(format_args!("{} is for channel 0", method.name())));
            }
            Method::ChannelOpenOk
            | Method::AccessRequestOk { .. }
            | Method::ExchangeDeclareOk
            | Method::ExchangeDeleteOk
            | Method::ExchangeBindOk
            | Method::ExchangeUnbindOk
            | Method::QueueDeclareOk { .. }
            | Method::QueueBindOk
            | Method::QueuePurgeOk { .. }
            | Method::QueueDeleteOk { .. }
            | Method::QueueUnbindOk
            | Method::QosOk
            | Method::ConsumeOk { .. }
            | Method::Return { .. }
            | Method::Deliver { .. }
            | Method::GetOk { .. }
            | Method::GetEmpty
            | Method::RecoverOk
            | Method::ConfirmSelectOk
            | Method::TxSelectOk
            | Method::TxCommitOk
            | Method::TxRollbackOk => {
                return Err(Code::CommandInvalid
                    .because(format_args!("only a server sends {}", method.name())));
            }
        };
        Ok((!no_wait).then_some(answer))
    }
}
