//! Every method, each declared once.

use super::Table;
use super::field::{Decoder, Encoder, Field, Long, Malformed};

/// A class, and a method of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId(pub u16, pub u16);

/// In brackets are the types of reserved fields, before and after the others.
macro_rules! methods {
    ($(
        $class:literal $method:literal $text:literal $name:ident
        $([$before:ty])? $({ $($field:ident: $type:ty),+ })? $(+ [$($after:ty),+])?;
    )+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method<'a> {
            $($name $({ $($field: $type),+ })?,)+
        }

        impl<'a> Method<'a> {
            /// One of each, with empty fields.
            pub fn all() -> Vec<Self> {
                vec![$(Self::$name $({ $($field: Default::default()),+ })?),+]
            }

            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$name { .. } => MethodId($class, $method),)+
                }
            }

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name { .. } => $text,)+
                }
            }

            pub fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
                let mut from = Decoder::new(payload);
                let method = match (from.take()?, from.take()?) {
                    $(($class, $method) => {
                        $(from.take::<$before>()?;)?
                        let method = Self::$name $({ $($field: from.take()?),+ })?;
                        $($(from.take::<$after>()?;)+)?
                        method
                    })+
                    (class, method) => return Err(Malformed::UnknownMethod(class, method)),
                };
                from.finish().map(|()| method)
            }

            pub fn encode(self, out: &mut Vec<u8>) {
                let (to, MethodId(class, method)) = (&mut Encoder::new(out), self.id());
                class.put(to);
                method.put(to);
                match self {
                    $(Self::$name $({ $($field),+ })? => {
                        $(<$before>::default().put(to);)?
                        $($($field.put(to);)+)?
                        $($(<$after>::default().put(to);)+)?
                    })+
                }
            }
        }
    };
}

methods! {
    10 10 "connection.start" Start
        { major: u8, minor: u8, properties: Table<'a>, mechanisms: Long<'a>, locales: Long<'a> };
    10 11 "connection.start-ok" StartOk
        { properties: Table<'a>, mechanism: &'a str, response: Long<'a>, locale: &'a str };
    10 20 "connection.secure" Secure { challenge: Long<'a> };
    10 21 "connection.secure-ok" SecureOk { response: Long<'a> };
    10 30 "connection.tune" Tune { channels: u16, frame_bytes: u32, heartbeat: u16 };
    10 31 "connection.tune-ok" TuneOk { channels: u16, frame_bytes: u32, heartbeat: u16 };
    10 40 "connection.open" Open { host: &'a str } + [&'a [u8], bool];
    10 41 "connection.open-ok" OpenOk [&'a [u8]];
    10 50 "connection.close" Close { code: u16, text: &'a [u8], class: u16, method: u16 };
    10 51 "connection.close-ok" CloseOk;
    10 60 "connection.blocked" Blocked { reason: &'a str };
    10 61 "connection.unblocked" Unblocked;
    10 70 "connection.update-secret" UpdateSecret { secret: Long<'a>, reason: &'a [u8] };
    10 71 "connection.update-secret-ok" UpdateSecretOk;

    20 10 "channel.open" ChannelOpen [&'a [u8]];
    20 11 "channel.open-ok" ChannelOpenOk [Long<'a>];
    20 20 "channel.flow" Flow { is_active: bool };
    20 21 "channel.flow-ok" FlowOk { is_active: bool };
    20 40 "channel.close" ChannelClose { code: u16, text: &'a [u8], class: u16, method: u16 };
    20 41 "channel.close-ok" ChannelCloseOk;

    30 10 "access.request" AccessRequest [&'a [u8]] + [u8];
    30 11 "access.request-ok" AccessRequestOk { ticket: u16 };

    40 10 "exchange.declare" ExchangeDeclare [u16] {
        name: &'a str, kind: &'a str, is_passive: bool, is_durable: bool, is_auto_delete: bool,
        is_internal: bool, no_wait: bool, arguments: Table<'a>
    };
    40 11 "exchange.declare-ok" ExchangeDeclareOk;
    40 20 "exchange.delete" ExchangeDelete [u16] { name: &'a str, if_unused: bool, no_wait: bool };
    40 21 "exchange.delete-ok" ExchangeDeleteOk;
    40 30 "exchange.bind" ExchangeBind [u16]
        { destination: &'a str, source: &'a str, key: &'a str, no_wait: bool, arguments: Table<'a> };
    40 31 "exchange.bind-ok" ExchangeBindOk;
    40 40 "exchange.unbind" ExchangeUnbind [u16]
        { destination: &'a str, source: &'a str, key: &'a str, no_wait: bool, arguments: Table<'a> };
    40 51 "exchange.unbind-ok" ExchangeUnbindOk;

    50 10 "queue.declare" QueueDeclare [u16] {
        name: &'a str, is_passive: bool, is_durable: bool, is_exclusive: bool, is_auto_delete: bool,
        no_wait: bool, arguments: Table<'a>
    };
    50 11 "queue.declare-ok" QueueDeclareOk { name: &'a str, messages: u32, consumers: u32 };
    50 20 "queue.bind" QueueBind [u16]
        { queue: &'a str, exchange: &'a str, key: &'a str, no_wait: bool, arguments: Table<'a> };
    50 21 "queue.bind-ok" QueueBindOk;
    50 30 "queue.purge" QueuePurge [u16] { name: &'a str, no_wait: bool };
    50 31 "queue.purge-ok" QueuePurgeOk { messages: u32 };
    50 40 "queue.delete" QueueDelete [u16]
        { name: &'a str, if_unused: bool, if_empty: bool, no_wait: bool };
    50 41 "queue.delete-ok" QueueDeleteOk { messages: u32 };
    50 50 "queue.unbind" QueueUnbind [u16]
        { queue: &'a str, exchange: &'a str, key: &'a str, arguments: Table<'a> };
    50 51 "queue.unbind-ok" QueueUnbindOk;

    60 10 "basic.qos" Qos { bytes: u32, count: u16, is_global: bool };
    60 11 "basic.qos-ok" QosOk;
    60 20 "basic.consume" Consume [u16] {
        queue: &'a str, consumer: &'a str, no_local: bool, no_ack: bool, is_exclusive: bool,
        no_wait: bool, arguments: Table<'a>
    };
    60 21 "basic.consume-ok" ConsumeOk { consumer: &'a str };
    60 30 "basic.cancel" Cancel { consumer: &'a str, no_wait: bool };
    60 31 "basic.cancel-ok" CancelOk { consumer: &'a str };
    60 40 "basic.publish" Publish [u16]
        { exchange: &'a str, key: &'a [u8], is_mandatory: bool, is_immediate: bool };
    60 50 "basic.return" Return { code: u16, text: &'a str, exchange: &'a str, key: &'a [u8] };
    60 60 "basic.deliver" Deliver
        { consumer: &'a str, tag: u64, is_redelivered: bool, exchange: &'a str, key: &'a [u8] };
    60 70 "basic.get" Get [u16] { queue: &'a str, no_ack: bool };
    60 71 "basic.get-ok" GetOk
        { tag: u64, is_redelivered: bool, exchange: &'a str, key: &'a [u8], messages: u32 };
    60 72 "basic.get-empty" GetEmpty [&'a [u8]];
    60 80 "basic.ack" Ack { tag: u64, multiple: bool };
    60 90 "basic.reject" Reject { tag: u64, requeue: bool };
    60 100 "basic.recover-async" RecoverAsync { requeue: bool };
    60 110 "basic.recover" Recover { requeue: bool };
    60 111 "basic.recover-ok" RecoverOk;
    60 120 "basic.nack" Nack { tag: u64, multiple: bool, requeue: bool };

    85 10 "confirm.select" ConfirmSelect { no_wait: bool };
    85 11 "confirm.select-ok" ConfirmSelectOk;

    90 10 "tx.select" TxSelect;
    90 11 "tx.select-ok" TxSelectOk;
    90 20 "tx.commit" TxCommit;
    90 21 "tx.commit-ok" TxCommitOk;
    90 30 "tx.rollback" TxRollback;
    90 31 "tx.rollback-ok" TxRollbackOk;
}
