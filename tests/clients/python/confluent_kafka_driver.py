"""Drives confluent-kafka, which wraps a current librdkafka."""

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from driver import Record, main


def produce(broker, topic, codec, records):
    def check(error, _message):
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": broker, "compression.type": codec})
    for partition, key, value, headers in records:
        producer.produce(topic, value, key, partition, on_delivery=check, headers=headers)
    producer.flush()


def consume(broker, topic, partitions, count):
    # The binding demands a group id, even of a consumer that never joins or commits.
    consumer = Consumer(
        {
            "bootstrap.servers": broker,
            "group.id": "unused",
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "check.crcs": True,
        }
    )
    consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in range(partitions)])
    for _ in range(count):
        message = consumer.poll()
        if message.error():
            raise KafkaException(message.error())
        record = Record(
            message.partition(), message.key(), message.value(), message.headers() or []
        )
        yield message.offset(), record
    consumer.close()


main(produce, consume)
