//! The requests about transactions.

use kafka_protocol::messages::*;

use super::Source;

fn indexes(s: &mut Source) -> Vec<i32> {
    s.array(|s| s.rng.i32(..))
}

pub fn add_partitions_to_txn(s: &mut Source) -> AddPartitionsToTxnRequest {
    use add_partitions_to_txn_request::*;
    let topic = |s: &mut Source| {
        make!(s, AddPartitionsToTxnTopic { name: s.text(), partitions: indexes(s) })
    };
    let transaction = |s: &mut Source| {
        make!(
            s,
            AddPartitionsToTxnTransaction { transactional_id: s.text(), topics: s.array(topic) }
        )
    };
    make!(s, AddPartitionsToTxnRequest {
        transactions if (s.version >= 4): s.array(transaction),
        v3_and_below_transactional_id if (s.version <= 3): s.text(),
        v3_and_below_topics if (s.version <= 3): s.array(topic),
    })
}

pub fn add_offsets_to_txn(s: &mut Source) -> AddOffsetsToTxnRequest {
    make!(s, AddOffsetsToTxnRequest { transactional_id: s.text(), group_id: s.text() })
}

pub fn end_txn(s: &mut Source) -> EndTxnRequest {
    make!(s, EndTxnRequest { transactional_id: s.text(), committed: s.rng.bool() })
}

pub fn write_txn_markers(s: &mut Source) -> WriteTxnMarkersRequest {
    use write_txn_markers_request::*;
    let topic = |s: &mut Source| {
        make!(s, WritableTxnMarkerTopic { name: s.text(), partition_indexes: indexes(s) })
    };
    let marker = |s: &mut Source| make!(s, WritableTxnMarker { topics: s.array(topic) });
    make!(s, WriteTxnMarkersRequest { markers: s.array(marker) })
}

pub fn describe_producers(s: &mut Source) -> DescribeProducersRequest {
    use describe_producers_request::TopicRequest;
    let topic =
        |s: &mut Source| make!(s, TopicRequest { name: s.text(), partition_indexes: indexes(s) });
    make!(s, DescribeProducersRequest { topics: s.array(topic) })
}

pub fn describe_transactions(s: &mut Source) -> DescribeTransactionsRequest {
    make!(s, DescribeTransactionsRequest { transactional_ids: s.array(Source::text) })
}

pub fn list_transactions(s: &mut Source) -> ListTransactionsRequest {
    make!(s, ListTransactionsRequest {
        state_filters: s.array(Source::text),
        producer_id_filters: s.array(|s| s.rng.i64(..).into()),
        transactional_id_pattern if (s.version >= 2): s.nullable(),
    })
}
