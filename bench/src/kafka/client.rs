//! A blocking connection, for the requests around a measurement.

use std::io::{ErrorKind, Read, Write};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ResponseHeader};
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};

use super::wire::{Frame, check};
use crate::interrupt;
use crate::socket::{self, Stream};

/// Creating thousands of partitions can take a broker this long.
pub const PATIENCE: Duration = Duration::from_secs(180);
const INTERRUPT_POLL: Duration = Duration::from_millis(100);

/// The versions of each API that a broker serves.
#[derive(Clone, Default)]
pub struct Versions(Vec<ApiVersion>);

impl Versions {
    /// The newest version of `R` that both sides know.
    pub fn pick<R: Request>(&self, ours: RangeInclusive<i16>) -> Result<i16> {
        let name = || ApiKey::try_from(R::KEY).map(|key| format!("{key:?}")).unwrap_or_default();
        let Some(theirs) = self.0.iter().find(|api| api.api_key == R::KEY) else {
            bail!("the broker does not serve {}", name());
        };
        let (min, max) = (theirs.min_version, theirs.max_version);
        let version = max.min(*ours.end());
        ensure!(
            version >= min.max(*ours.start()),
            "the broker serves {} versions {min}..={max}, and ringmq-bench needs one of {ours:?}",
            name()
        );
        Ok(version)
    }
}

pub struct Client {
    stream: Stream,
    correlation_id: i32,
    pub versions: Versions,
}

impl Client {
    pub fn connect(address: &str) -> Result<Self> {
        let stream = Stream::connect(address)?;
        stream.socket().set_read_timeout(Some(INTERRUPT_POLL))?;
        stream.socket().set_write_timeout(Some(PATIENCE))?;
        let mut client = Self { stream, correlation_id: 0, versions: Versions::default() };
        let response = client
            .exchange(&ApiVersionsRequest::default(), 0)
            .with_context(|| format!("{address} does not answer as a Kafka broker"))?;
        check(response.error_code)?;
        client.versions = Versions(response.api_keys);
        Ok(client)
    }

    pub fn into_stream(self) -> Stream {
        self.stream
    }

    pub fn call<R: Request>(
        &mut self,
        request: &R,
        versions: RangeInclusive<i16>,
    ) -> Result<R::Response> {
        self.exchange(request, self.versions.pick::<R>(versions)?)
    }

    fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        self.correlation_id += 1;
        let frame = Frame::encode(request, version, &mut BytesMut::new())?;
        let frame = frame.numbered(self.correlation_id);
        self.stream.write_all(&[&frame.head[..], &frame.body].concat())?;
        let mut prefix = [0; 4];
        self.fill(&mut prefix)?;
        let mut response = vec![0; socket::response_length(prefix)?];
        self.fill(&mut response)?;
        let mut response = Bytes::from(response);
        let header = ResponseHeader::decode(&mut response, R::Response::header_version(version))?;
        ensure!(header.correlation_id == self.correlation_id, "a response came out of order");
        R::Response::decode(&mut response, version)
    }

    fn fill(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        let began = Instant::now();
        while !buffer.is_empty() {
            match self.stream.read(buffer) {
                Ok(0) => bail!("the broker closed the connection"),
                Ok(count) => buffer = &mut buffer[count..],
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    interrupt::check()?;
                    ensure!(began.elapsed() < PATIENCE, "no answer in {PATIENCE:?}");
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{FetchRequest, ProduceRequest};

    use super::*;

    #[test]
    fn picks_the_newest_shared_version() {
        let versions =
            Versions(vec![ApiVersion::default().with_min_version(5).with_max_version(9)]);
        assert_eq!(versions.pick::<ProduceRequest>(3..=12).unwrap(), 9);
        assert_eq!(versions.pick::<ProduceRequest>(3..=7).unwrap(), 7);
        assert!(versions.pick::<ProduceRequest>(3..=4).is_err());
        let absent = versions.pick::<FetchRequest>(4..=12).unwrap_err();
        assert_eq!(absent.to_string(), "the broker does not serve Fetch");
    }
}
