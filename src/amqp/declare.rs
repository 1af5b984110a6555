//! The queue methods, and the arguments of all declarations.

use super::channel::Channel;
use super::exception::{Code, Outcome};
use super::replies::{self, REPLY_QUEUE};
use super::session::Session;
use super::wire::{self, Method, Table};
use crate::broker::exchanges::{Arguments, Binding, Destination, NewQueue, Queue, Value};

pub fn value_of(value: wire::Value<'_>) -> Value {
    let known = (value.as_int().or(value.as_time()).map(Value::Int))
        .or_else(|| value.as_bool().map(Value::Bool))
        .or_else(|| value.as_float().map(|float| Value::Float(float.to_bits())));
    known.unwrap_or_else(|| match value.parts() {
        (b'V', _) => Value::Void,
        (b'S' | b'x', bytes) => Value::Text(bytes.to_vec()),
        (tag, bytes) => Value::Other([&[tag], bytes].concat()),
    })
}

pub fn arguments_of(table: Table<'_>) -> Outcome<Arguments> {
    let argument = |(name, value)| match str::from_utf8(name) {
        Ok(name) => Ok((name.to_owned(), value_of(value))),
        Err(_) => Err(Code::PreconditionFailed.because("the name of an argument is not UTF-8")),
    };
    table.entries().map(argument).collect()
}

pub fn count_of(messages: u64) -> u32 {
    messages.try_into().unwrap_or(u32::MAX)
}

impl Channel {
    /// An empty name is that of the queue which the channel declared last.
    pub fn queue_name(&self, name: &str) -> Outcome<String> {
        match (name, self.last_queue.borrow().as_deref()) {
            ("", None) => Err(Code::NotFound.because("no previously declared queue")),
            ("", Some(name)) | (name, _) => Ok(name.to_owned()),
        }
    }

    pub fn binding(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: Table<'_>,
    ) -> Outcome<Binding> {
        let name = self.queue_name(queue)?;
        let key = if queue.is_empty() && key.is_empty() { name.clone() } else { key.to_owned() };
        let (source, arguments) = (exchange.to_owned(), arguments_of(arguments)?);
        Ok(Binding { destination: Destination::Queue(name), source, key, arguments })
    }
}

impl Session {
    /// Until the queues have what this connection has published, and has given back to them.
    pub async fn catch_up(&self) -> Outcome {
        self.until_published().await;
        self.send_confirms();
        for source in self.unflushed.take() {
            source.is_unflushed.set(false);
            source.committed(source.worker.flush().await)?;
        }
        Ok(())
    }

    pub async fn declare_queue(
        &self,
        channel: &Channel,
        queue: NewQueue,
        no_wait: bool,
    ) -> Outcome {
        if queue.name.starts_with(REPLY_QUEUE) {
            return self.find_queue(channel, &queue.name, no_wait).await;
        }
        let (queue, is_new) = self.visit.declare_queue(queue).await?;
        self.report_queue(channel, &queue, is_new && !queue.is_shared, no_wait).await
    }

    pub async fn find_queue(&self, channel: &Channel, name: &str, no_wait: bool) -> Outcome {
        if !name.starts_with(REPLY_QUEUE) {
            let queue = self.visit.find_queue(&channel.queue_name(name)?).await?;
            return self.report_queue(channel, &queue, false, no_wait).await;
        }
        let host = self.visit.host();
        if name != REPLY_QUEUE && !replies::is_awaited(&self.broker, host, name).await {
            return Err(Code::NotFound.because(format_args!("no queue '{name}' in vhost '{host}'")));
        }
        if !no_wait {
            self.answer(channel, Method::QueueDeclareOk { name, messages: 0, consumers: 1 });
        }
        Ok(())
    }

    async fn report_queue(
        &self,
        channel: &Channel,
        queue: &Queue,
        is_empty: bool,
        no_wait: bool,
    ) -> Outcome {
        channel.last_queue.replace(Some((*queue.name).into()));
        let (messages, consumers) = match is_empty {
            true => (0, 0),
            false => {
                self.catch_up().await?;
                self.visit.count(queue).await?
            }
        };
        if !no_wait {
            let (name, messages) = (&*queue.name, count_of(messages));
            self.answer(channel, Method::QueueDeclareOk { name, messages, consumers });
        }
        Ok(())
    }

    pub async fn purge_queue(&self, channel: &Channel, name: &str) -> Outcome<Method<'static>> {
        self.catch_up().await?;
        let messages = self.visit.purge_queue(&channel.queue_name(name)?).await?;
        Ok(Method::QueuePurgeOk { messages: count_of(messages) })
    }

    pub async fn delete_queue(
        &self,
        channel: &Channel,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Outcome<Method<'static>> {
        self.catch_up().await?;
        let messages =
            self.visit.delete_queue(&channel.queue_name(name)?, if_unused, if_empty).await?;
        Ok(Method::QueueDeleteOk { messages: count_of(messages) })
    }
}
