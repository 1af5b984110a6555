//! Reads the assignment that a consumer group's leader gave a member.
//!
//! The node only relays these bytes, so they can be anything. Every version begins with its number
//! and a list of topics, each a name and a list of partitions. Nothing is allocated for a count.

use std::collections::BTreeMap;

use bytes::Buf;

/// Partitions by topic, or `None` if the bytes are no assignment.
pub fn decode(mut bytes: &[u8]) -> Option<BTreeMap<String, Vec<i32>>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    let _version = bytes.try_get_i16().ok()?;
    for _ in 0..bytes.try_get_u32().ok()? {
        let length = bytes.try_get_u16().ok()?;
        let name = str::from_utf8(bytes.split_off(..usize::from(length))?).ok()?;
        let partitions = topics.entry(name.to_owned()).or_default();
        for _ in 0..bytes.try_get_u32().ok()? {
            partitions.push(bytes.try_get_i32().ok()?);
        }
    }
    topics.values_mut().for_each(|partitions| partitions.sort_unstable());
    Some(topics)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
    use kafka_protocol::messages::{ConsumerProtocolAssignment, TopicName};
    use kafka_protocol::protocol::Encodable;

    use super::*;

    #[test]
    fn every_version_is_read_and_no_part_of_one() {
        let topic = TopicPartition::default().with_topic(TopicName("t".into()));
        let assignment = ConsumerProtocolAssignment::default()
            .with_assigned_partitions(vec![topic.with_partitions(vec![2, 0])]);
        for version in 0..=3i16 {
            let mut bytes = version.to_be_bytes().to_vec();
            assignment.encode(&mut bytes, version).unwrap();
            assert_eq!(decode(&bytes), Some([("t".to_owned(), vec![0, 2])].into()));
            // The last four bytes are the length of the user's data.
            assert!((0..bytes.len() - 4).all(|cut| decode(&bytes[..cut]).is_none()));
        }
        assert_eq!(decode(&[0xff; 8]), None);
    }
}
