//! The rules of the requests about producers and their transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use super::{Guarded, Verdict, code, reason, refused, withhold};
use crate::broker::access::Operation::{
    Alter, ClusterAction, Describe, IdempotentWrite, Read, Write,
};
use crate::broker::access::Resource::{Cluster, Group, Topic, TransactionalId};
use crate::broker::access::{ResourceKind, Security};
use crate::kafka::Kafka;

/// From this version on, only Kafka's brokers send the request.
const FIRST_ADD_BETWEEN_BROKERS: i16 = 4;

impl Guarded for InitProducerIdRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        let writes =
            |security: &Security| kafka.caller().may_any(security, Write, ResourceKind::Topic);
        let checked = match &self.transactional_id {
            Some(id) => kafka.check(Write, TransactionalId(id)),
            None if writes(&kafka.broker.security()) => Ok(()),
            None => kafka.check(IdempotentWrite, Cluster),
        };
        Verdict::of(checked, |denied| {
            InitProducerIdResponse::default().with_producer_epoch(-1).with_error_code(code(denied))
        })
    }
}

impl Guarded for AddPartitionsToTxnRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, version: i16) -> Verdict<'a, Self::Response> {
        use add_partitions_to_txn_response::{
            AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
        };
        let response = AddPartitionsToTxnResponse::default();
        if version >= FIRST_ADD_BETWEEN_BROKERS {
            let checked = kafka.check(ClusterAction, Cluster);
            return Verdict::of(checked, |denied| response.with_error_code(code(denied)));
        }
        let id = kafka.check(Write, TransactionalId(&self.v3_and_below_transactional_id));
        let topics = &self.v3_and_below_topics;
        let checks: Vec<_> =
            topics.iter().map(|it| id.and_then(|()| kafka.check(Write, Topic(&it.name)))).collect();
        if id.is_ok() && checks.iter().all(Result::is_ok) {
            return Verdict::Pass;
        }
        // All are added or none.
        let refusals = topics.iter().zip(checks).map(|(topic, checked)| {
            let error = checked.map_or_else(code, |()| ResponseError::OperationNotAttempted.code());
            let refusal =
                AddPartitionsToTxnPartitionResult::default().with_partition_error_code(error);
            let partitions =
                topic.partitions.iter().map(|it| refusal.clone().with_partition_index(*it));
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(partitions.collect())
        });
        Verdict::Refuse(response.with_results_by_topic_v3_and_below(refusals.collect()))
    }
}

impl Guarded for AddOffsetsToTxnRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        let id = kafka.check(Write, TransactionalId(&self.transactional_id));
        Verdict::of(id.and_then(|()| kafka.check(Read, Group(&self.group_id))), |denied| {
            AddOffsetsToTxnResponse::default().with_error_code(code(denied))
        })
    }
}

impl Guarded for EndTxnRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        Verdict::of(kafka.check(Write, TransactionalId(&self.transactional_id)), |denied| {
            EndTxnResponse::default().with_error_code(code(denied))
        })
    }
}

impl Guarded for TxnOffsetCommitRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use txn_offset_commit_response::{
            TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
        };
        let id = kafka.check(Write, TransactionalId(&self.transactional_id));
        let group = id.and_then(|()| kafka.check(Read, Group(&self.group_id)));
        let withheld = withhold(&mut self.topics, |it| {
            group.and_then(|()| kafka.check(Read, Topic(&it.name)))
        });
        let refusals = withheld.into_iter().map(|(topic, denied)| {
            let refusal = TxnOffsetCommitResponsePartition::default().with_error_code(code(denied));
            let asked = topic.partitions.iter();
            let partitions =
                asked.map(|it| refusal.clone().with_partition_index(it.partition_index));
            TxnOffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        match self.topics.is_empty() {
            true => {
                Verdict::Refuse(TxnOffsetCommitResponse::default().with_topics(refusals.collect()))
            }
            false => {
                Verdict::amend(|response: &mut Self::Response| response.topics.extend(refusals))
            }
        }
    }
}

impl Guarded for WriteTxnMarkersRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use write_txn_markers_response::{
            WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
        };
        if kafka.may(ClusterAction, Cluster) {
            return Verdict::Pass;
        }
        Verdict::of(kafka.check(Alter, Cluster), |denied| {
            let refusal = WritableTxnMarkerPartitionResult::default().with_error_code(code(denied));
            let markers = self.markers.iter().map(|marker| {
                let topics = marker.topics.iter().map(|topic| {
                    let partitions = topic
                        .partition_indexes
                        .iter()
                        .map(|it| refusal.clone().with_partition_index(*it));
                    WritableTxnMarkerTopicResult::default()
                        .with_name(topic.name.clone())
                        .with_partitions(partitions.collect())
                });
                WritableTxnMarkerResult::default()
                    .with_producer_id(marker.producer_id)
                    .with_topics(topics.collect())
            });
            WriteTxnMarkersResponse::default().with_markers(markers.collect())
        })
    }
}

impl Guarded for DescribeProducersRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use describe_producers_response::{PartitionResponse, TopicResponse};
        let withheld = withhold(&mut self.topics, |it| kafka.check(Read, Topic(&it.name)));
        let refusals = withheld.into_iter().map(|(topic, denied)| {
            let refusal = refused!(PartitionResponse, denied);
            let partitions =
                topic.partition_indexes.iter().map(|it| refusal.clone().with_partition_index(*it));
            TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        Verdict::amend(|response: &mut Self::Response| response.topics.extend(refusals))
    }
}

impl Guarded for DescribeTransactionsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        use describe_transactions_response::TransactionState;
        let withheld =
            withhold(&mut self.transactional_ids, |id| kafka.check(Describe, TransactionalId(id)));
        let refusals = withheld.into_iter().map(|(id, denied)| {
            TransactionState::default().with_error_code(code(denied)).with_transactional_id(id)
        });
        Verdict::amend(|response: &mut Self::Response| {
            for state in &mut response.transaction_states {
                state.topics.retain(|it| kafka.may(Describe, Topic(&it.topic)));
            }
            response.transaction_states.extend(refusals);
        })
    }
}

impl Guarded for ListTransactionsRequest {
    fn screen<'a>(&mut self, kafka: &'a Kafka, _: i16) -> Verdict<'a, Self::Response> {
        Verdict::amend(|response: &mut Self::Response| {
            response
                .transaction_states
                .retain(|it| kafka.may(Describe, TransactionalId(&it.transactional_id)));
        })
    }
}
