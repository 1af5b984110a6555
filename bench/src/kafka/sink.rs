//! The least of a broker that the generator and the stock client need: one topic, and no log.

use std::collections::VecDeque;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, BrokerId, CreateTopicsRequest, CreateTopicsResponse,
    DeleteTopicsResponse, FetchRequest, FetchResponse, InitProducerIdResponse, ListOffsetsRequest,
    ListOffsetsResponse, MetadataResponse, ResponseHeader, TopicName,
};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, StrBytes, decode_request_header_from_buffer,
};

use super::cluster::EARLIEST;
use super::wire::Reader;
use crate::probe::{Reply, Responder};

const NODE: BrokerId = BrokerId(0);
const NEWEST_API_VERSIONS: i16 = 3;
/// With their oldest and newest versions. These of Produce share one layout.
const SERVED: [(ApiKey, i16, i16); 8] = [
    (ApiKey::Produce, 9, 12),
    (ApiKey::Fetch, 12, 12),
    (ApiKey::ListOffsets, 1, 7),
    (ApiKey::Metadata, 4, 9),
    (ApiKey::ApiVersions, 0, NEWEST_API_VERSIONS),
    (ApiKey::CreateTopics, 2, 7),
    (ApiKey::DeleteTopics, 1, 5),
    (ApiKey::InitProducerId, 0, 4),
];
const MAX_PARTITIONS: usize = 1_000_000;
const MAX_RELAYED_BYTES: usize = 1 << 30;
/// Where a batch has its count of records.
const RECORD_COUNT_AT: usize = 57;

pub struct Sink {
    address: SocketAddr,
    relays: bool,
    topic: Option<TopicName>,
    partitions: Vec<Partition>,
    relayed_bytes: usize,
}

#[derive(Clone, Default)]
struct Partition {
    end: i64,
    /// The batches that the consumer has not passed, each after its base offset.
    relayed: VecDeque<(i64, Vec<u8>)>,
}

impl Responder for Sink {
    fn respond(&mut self, request: &[u8], may_wait: bool, out: &mut BytesMut) -> Result<Reply> {
        let start = out.len();
        out.put_i32(0);
        if request.starts_with(&(ApiKey::Produce as i16).to_be_bytes()) {
            self.produce(request, out)?;
        } else if self.other(Bytes::copy_from_slice(request), may_wait, out)? == Reply::Later {
            out.truncate(start);
            return Ok(Reply::Later);
        }
        let length = i32::try_from(out.len() - start - 4)?;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        Ok(Reply::Written)
    }
}

impl Sink {
    pub fn new(address: SocketAddr, relays: bool) -> Self {
        Self { address, relays, topic: None, partitions: Vec::new(), relayed_bytes: 0 }
    }

    /// Read and written in place, since this is what is measured.
    fn produce(&mut self, request: &[u8], out: &mut BytesMut) -> Result<()> {
        let mut reader = Reader::flexible(request);
        reader.take(4)?; // key and version
        out.put_i32(reader.i32()?);
        let client_id_length = reader.i16()?.max(0);
        reader.take(client_id_length as usize)?;
        reader.skip_tags()?;
        reader.skip_string()?; // transactional id
        reader.take(6)?; // acks and timeout
        ensure!(reader.length()? == 1, "a Produce request does not name exactly one topic");
        let name_length = reader.length()?;
        out.put_u8(0); // the header's tags
        put_length(out, 1);
        put_length(out, name_length);
        out.put_slice(reader.take(name_length)?);
        let partitions = reader.length()?;
        put_length(out, partitions);
        for _ in 0..partitions {
            let (index, length) = (reader.i32()?, reader.length()?);
            let base = self.append(index, reader.take(length)?)?;
            reader.skip_tags()?;
            out.put_i32(index);
            out.put_i16(0); // error code
            out.put_i64(base);
            out.put_i64(-1); // append time
            out.put_i64(0); // log start offset
            out.put_slice(&[1, 0, 0]); // no rejected records, message or tags
        }
        out.put_slice(&[0; 6]); // the topic's tags, throttle time, the response's tags
        Ok(())
    }

    /// Returns the batch's base offset.
    fn append(&mut self, index: i32, batch: &[u8]) -> Result<i64> {
        let partition = self.partitions.get_mut(index as usize).context("no such partition")?;
        let count = batch.get(RECORD_COUNT_AT..).and_then(<[u8]>::first_chunk);
        let base = partition.end;
        partition.end += i64::from(u32::from_be_bytes(*count.context("a batch is cut short")?));
        if self.relays {
            self.relayed_bytes += batch.len();
            ensure!(self.relayed_bytes <= MAX_RELAYED_BYTES, "no consumer keeps up with --relay");
            partition.relayed.push_back((base, [&base.to_be_bytes(), &batch[8..]].concat()));
        }
        Ok(base)
    }

    fn other(&mut self, mut request: Bytes, may_wait: bool, out: &mut BytesMut) -> Result<Reply> {
        ensure!(request.len() >= 4, "a request has no header");
        let header = decode_request_header_from_buffer(&mut request)?;
        let (id, version) = (header.correlation_id, header.request_api_version);
        match ApiKey::try_from(header.request_api_key) {
            Ok(ApiKey::ApiVersions) if version > NEWEST_API_VERSIONS => {
                let code = ResponseError::UnsupportedVersion.code();
                put(out, id, 0, &api_versions().with_error_code(code))
            }
            Ok(ApiKey::ApiVersions) => put(out, id, version, &api_versions()),
            Ok(ApiKey::Metadata) => put(out, id, version, &self.metadata()),
            Ok(ApiKey::CreateTopics) => {
                self.create_topic(&CreateTopicsRequest::decode(&mut request, version)?)?;
                put(out, id, version, &CreateTopicsResponse::default())
            }
            Ok(ApiKey::DeleteTopics) => {
                self.topic = None;
                put(out, id, version, &DeleteTopicsResponse::default())
            }
            Ok(ApiKey::InitProducerId) => {
                let response = InitProducerIdResponse::default().with_producer_id(1.into());
                put(out, id, version, &response)
            }
            Ok(ApiKey::ListOffsets) => {
                let request = ListOffsetsRequest::decode(&mut request, version)?;
                put(out, id, version, &self.list_offsets(&request)?)
            }
            Ok(ApiKey::Fetch) => {
                let response = self.fetch(&FetchRequest::decode(&mut request, version)?)?;
                if may_wait && response.responses.is_empty() {
                    return Ok(Reply::Later);
                }
                put(out, id, version, &response)
            }
            _ => bail!("the probe does not serve API {}", header.request_api_key),
        }
    }

    fn create_topic(&mut self, request: &CreateTopicsRequest) -> Result<()> {
        let (None, [topic]) = (&self.topic, &request.topics[..]) else {
            bail!("the probe has one topic at a time");
        };
        let count = topic.num_partitions as usize;
        ensure!(count <= MAX_PARTITIONS, "a topic has at most {MAX_PARTITIONS} partitions");
        self.partitions = vec![Partition::default(); count];
        self.relayed_bytes = 0;
        self.topic = Some(topic.name.clone());
        Ok(())
    }

    fn metadata(&self) -> MetadataResponse {
        let broker = MetadataResponseBroker::default()
            .with_node_id(NODE)
            .with_host(StrBytes::from_string(self.address.ip().to_string()))
            .with_port(self.address.port().into());
        let partition = |index| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(NODE)
                .with_replica_nodes(vec![NODE])
                .with_isr_nodes(vec![NODE])
        };
        let topics = self.topic.iter().map(|name| {
            MetadataResponseTopic::default()
                .with_name(Some(name.clone()))
                .with_partitions((0..self.partitions.len() as i32).map(partition).collect())
        });
        MetadataResponse::default()
            .with_brokers(vec![broker])
            .with_controller_id(NODE)
            .with_topics(topics.collect())
    }

    fn list_offsets(&self, request: &ListOffsetsRequest) -> Result<ListOffsetsResponse> {
        let topic = request.topics.first().context("ListOffsets names no topic")?;
        let answers = topic.partitions.iter().map(|asked| {
            let index = asked.partition_index;
            let end = self.partitions.get(index as usize).context("no such partition")?.end;
            Ok(ListOffsetsPartitionResponse::default()
                .with_partition_index(index)
                .with_offset(if asked.timestamp == EARLIEST { 0 } else { end }))
        });
        let topic = ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(answers.collect::<Result<_>>()?);
        Ok(ListOffsetsResponse::default().with_topics(vec![topic]))
    }

    /// The response names only partitions with records, as one in a fetch session would.
    fn fetch(&mut self, request: &FetchRequest) -> Result<FetchResponse> {
        ensure!(self.relays, "a consumer needs --relay");
        let topic = request.topics.first().context("Fetch names no topic")?;
        let mut found = Vec::new();
        for asked in &topic.partitions {
            let partition = self.partitions.get_mut(asked.partition as usize);
            let Partition { end, relayed } = partition.context("no such partition")?;
            while let Some((_, batch)) = relayed.pop_front_if(|it| it.0 < asked.fetch_offset) {
                self.relayed_bytes -= batch.len();
            }
            let mut records = BytesMut::new();
            relayed.iter().for_each(|(_, batch)| records.put_slice(batch));
            found.extend((!records.is_empty()).then(|| {
                PartitionData::default()
                    .with_partition_index(asked.partition)
                    .with_high_watermark(*end)
                    .with_last_stable_offset(*end)
                    .with_records(Some(records.freeze()))
            }));
        }
        let topic = (!found.is_empty()).then(|| {
            FetchableTopicResponse::default().with_topic(topic.topic.clone()).with_partitions(found)
        });
        Ok(FetchResponse::default().with_responses(topic.into_iter().collect()))
    }
}

fn api_versions() -> ApiVersionsResponse {
    let apis = SERVED.map(|(key, oldest, newest)| {
        ApiVersion::default()
            .with_api_key(key as i16)
            .with_min_version(oldest)
            .with_max_version(newest)
    });
    ApiVersionsResponse::default().with_api_keys(apis.into())
}

fn put<R: Encodable + HeaderVersion>(
    out: &mut BytesMut,
    correlation_id: i32,
    version: i16,
    response: &R,
) -> Result<Reply> {
    ResponseHeader::default()
        .with_correlation_id(correlation_id)
        .encode(out, R::header_version(version))?;
    response.encode(out, version).map(|()| Reply::Written)
}

/// Of an array or a string, in the flexible encoding.
fn put_length(out: &mut BytesMut, length: usize) {
    let mut rest = length + 1;
    while rest >= 0x80 {
        out.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.put_u8(rest as u8);
}
