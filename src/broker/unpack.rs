//! Bodies that were compressed one by one are stored plain, for the readers of other protocols.

use bytes::Bytes;
use ringmq_record::{BatchError, Packing, Unpacker};

use super::Broker;

impl Broker {
    pub async fn unpack(
        &self,
        packing: Packing,
        body: Bytes,
        limit: usize,
    ) -> Result<Bytes, BatchError> {
        let begin = || Unpacker::new(packing, body.clone(), limit);
        let advance = |job: &mut Unpacker, bytes| Ok((job.advance(bytes)?, job.memory_bytes()));
        self.inflate(begin()?, begin, advance).await
    }
}
