"""Drives kafka-python."""

from itertools import islice

from driver import Record, main
from kafka import KafkaConsumer, KafkaProducer, TopicPartition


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
    for message in islice(consumer, count):
        yield message.offset, Record(message.partition, message.key, message.value, message.headers)
    consumer.close()


main(produce, consume)
