//! The least of a name server and a broker that the generator needs: one topic, and no log.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use bytes::{BufMut, BytesMut};
use serde_json::json;

use super::topics::{
    CLUSTER_INFO, DELETE_IN_BROKER, DELETE_IN_NAME_SERVER, MAX_OFFSET, ROUTE, TOPIC_NOT_EXIST,
    UPDATE_TOPIC,
};
use super::wire::{Header, encode};
use crate::probe::{Reply, Responder};

/// How the headers of the generator's sends begin, and those of their answers.
const SEND: &[u8] = br#"{"code":310,"#;
const STORED: &[u8] = br#"{"code":0,"flag":1,"opaque":"#;

pub struct Sink {
    address: SocketAddr,
    queues: Option<String>,
    /// Sends are not read, so all count as the first queue's.
    sends: u64,
}

impl Sink {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, queues: None, sends: 0 }
    }

    fn other(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        let (header, _) = Header::<BTreeMap<String, String>>::split(request)?;
        let mut asked = header.fields.unwrap_or_default();
        let (mut code, mut fields, mut body) = (0, json!({}), String::new());
        match (header.code, &self.queues) {
            (CLUSTER_INFO, _) => body = format!("{{0:{}}}", self.address),
            (ROUTE, Some(queues)) => body = format!("{{writeQueueNums:{queues}}}"),
            (ROUTE, None) => code = TOPIC_NOT_EXIST,
            (UPDATE_TOPIC, _) => self.queues = asked.remove("writeQueueNums"),
            (DELETE_IN_BROKER | DELETE_IN_NAME_SERVER, _) => *self = Self::new(self.address),
            (MAX_OFFSET, _) => {
                let is_first = asked.get("queueId").is_some_and(|queue| queue == "0");
                fields = json!({"offset": (if is_first { self.sends } else { 0 }).to_string()});
            }
            (other, _) => bail!("the probe does not serve code {other}"),
        }
        Ok(encode(code, header.opaque, &fields, body.as_bytes()))
    }
}

impl Responder for Sink {
    fn respond(&mut self, request: &[u8], _may_wait: bool, out: &mut BytesMut) -> Result<Reply> {
        let header = request
            .split_first_chunk()
            .and_then(|(length, rest)| rest.get(..u32::from_be_bytes(*length) as usize));
        let Some(header) = header.filter(|header| header.starts_with(SEND)) else {
            out.put_slice(&self.other(request)?);
            return Ok(Reply::Written);
        };
        // The request's number and a brace end both headers.
        let ending = header.rsplit(|&byte| byte == b':').next().context("a send has no number")?;
        let length = (STORED.len() + ending.len()) as u32;
        out.put_u32(4 + length);
        out.put_u32(length);
        out.put_slice(STORED);
        out.put_slice(ending);
        self.sends += 1;
        Ok(Reply::Written)
    }
}
