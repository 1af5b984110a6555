"""Drives confluent-kafka, which wraps a current librdkafka."""

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka_logins import log_in
from driver import TICK_MS, Record, input_ended, main, report, say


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
        yield unpack(consumer.poll())
    consumer.close()


def join(member):
    config = {
        "bootstrap.servers": member.broker,
        "group.id": member.group,
        "auto.commit.interval.ms": TICK_MS,
        "auto.offset.reset": "earliest",
    }
    if member.assignor == "uniform":
        # The broker assigns, and sets the timeouts.
        config["group.protocol"] = "consumer"
    else:
        config["partition.assignment.strategy"] = member.assignor
        config["session.timeout.ms"] = member.session_ms
        config["heartbeat.interval.ms"] = TICK_MS
    if member.instance:
        config["group.instance.id"] = member.instance
    consumer = Consumer(config)
    consumer.subscribe(
        [member.topic],
        on_assign=lambda _, partitions: report("assigned", partitions),
        on_revoke=lambda _, partitions: report("revoked", partitions),
    )
    while not input_ended():
        if (message := consumer.poll(TICK_MS / 1000)) is not None:
            yield unpack(message)
    consumer.close()


def transact(broker, topic):
    def begin():
        producer = Producer({"bootstrap.servers": broker, "transactional.id": topic})
        producer.init_transactions()
        return producer

    consumer, old = Consumer({"bootstrap.servers": broker, "group.id": topic}), begin()
    ends = [("committed", old.commit_transaction), ("aborted", old.abort_transaction)]
    for offset, (value, end) in enumerate([*ends, ("abandoned", old.flush)], start=1):
        old.begin_transaction()
        old.produce(topic, value, partition=0)
        offsets = [TopicPartition(topic, 0, offset)]
        old.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        old.flush()
        end()
    successor = begin()
    successor.begin_transaction()
    successor.produce(topic, "last", partition=0)
    successor.commit_transaction()
    try:
        old.commit_transaction()
    except KafkaException as error:
        say(error.args[0].name().strip("_").lower())
    say(consumer.committed([TopicPartition(topic, 0)])[0].offset)
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    value = None
    while value != "last":
        value = unpack(consumer.poll())[1].value.decode()
        say(value)
    consumer.close()


def unpack(message):
    if message.error():
        raise KafkaException(message.error())
    record = Record(message.partition(), message.key(), message.value(), message.headers() or [])
    return message.offset(), record


main(produce, consume, join, transact, log_in)
