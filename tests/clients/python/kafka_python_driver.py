"""Drives kafka-python."""

import logging
from itertools import islice

from driver import TICK_MS, Record, input_ended, main, report
from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

ASSIGNORS = {
    "range": RangePartitionAssignor,
    "roundrobin": RoundRobinPartitionAssignor,
    "sticky": StickyPartitionAssignor,
    "cooperative-sticky": CooperativeStickyAssignor,
}


def produce(broker, topic, codec, records):
    compression = None if codec == "none" else codec
    producer = KafkaProducer(bootstrap_servers=broker, compression_type=compression)
    results = [
        producer.send(topic, value=value, key=key, headers=headers, partition=partition)
        for partition, key, value, headers in records
    ]
    for result in results:
        result.get()
    producer.close()


def consume(broker, topic, partitions, count):
    consumer = KafkaConsumer(bootstrap_servers=broker, auto_offset_reset="none")
    consumer.assign([TopicPartition(topic, p) for p in range(partitions)])
    consumer.seek_to_beginning()
    yield from map(unpack, islice(consumer, count))
    consumer.close()


class Reporter(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned):
        report("assigned", assigned)

    def on_partitions_revoked(self, revoked):
        report("revoked", revoked)


def join(member):
    consumer = KafkaConsumer(
        bootstrap_servers=member.broker,
        group_id=member.group,
        group_instance_id=member.instance,
        partition_assignment_strategy=[ASSIGNORS[member.assignor]],
        session_timeout_ms=member.session_ms,
        heartbeat_interval_ms=TICK_MS,
        auto_commit_interval_ms=TICK_MS,
        auto_offset_reset="earliest",
    )
    consumer.subscribe([member.topic], listener=Reporter())
    while not input_ended():
        for messages in consumer.poll(TICK_MS).values():
            yield from map(unpack, messages)
    consumer.close()


def unpack(message):
    return message.offset, Record(message.partition, message.key, message.value, message.headers)


logging.basicConfig(level=logging.WARNING)
main(produce, consume, join)
