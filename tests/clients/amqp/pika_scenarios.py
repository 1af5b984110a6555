"""The patterns of RabbitMQ's tutorials, and other common ones, with pika.

Each connection goes to the next URL. TLS_CA names the file to trust for `amqps`.
"""

import contextlib
import datetime
import decimal
import itertools
import os
import random
import ssl
import sys
import time
import uuid
from typing import NamedTuple

import pika
from pika import BasicProperties
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError
from scenarios import play, same, urls, wait_for

BROKERS = itertools.cycle(urls())
PERSISTENT = BasicProperties(delivery_mode=2)
QUORUM = {"x-queue-type": "quorum"}
END = "end"


class Message(NamedTuple):
    method: object
    properties: BasicProperties
    body: bytes


class Stage(contextlib.ExitStack):
    """A scenario's connections, and names that no other run has."""

    def __init__(self, scenario):
        super().__init__()
        self.name = f"{scenario}-{uuid.uuid4().hex[:8]}"
        self.connections = []

    def channel(self, confirms=False):
        parameters = pika.URLParameters(next(BROKERS))
        if parameters.ssl_options:
            context = ssl.create_default_context(cafile=os.environ["TLS_CA"])
            parameters.ssl_options = pika.SSLOptions(context, parameters.host)
        connection = self.enter_context(pika.BlockingConnection(parameters))
        self.connections.append(connection)
        channel = connection.channel()
        if confirms:
            channel.confirm_delivery()
        return channel

    def queue(self, channel, suffix="", arguments=None):
        channel.queue_declare(self.name + suffix, durable=True, arguments=arguments)
        return self.name + suffix

    def until(self, what, probe):
        def serve(seconds):
            for connection in self.connections:
                if connection.is_open:
                    connection.process_data_events(seconds / len(self.connections))

        return wait_for(what, probe, serve)

    def expect(self, inbox, *texts):
        self.until(texts, lambda: len(inbox) >= len(texts))
        same([message.body.decode() for message in inbox], list(texts))

    def subscribe(self, *keys, arguments=None):
        """The inbox of a server-named queue that is bound to the scenario's exchange."""
        channel = self.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        assert queue.startswith("amq.gen-"), queue
        for key in keys:
            channel.queue_bind(queue, self.name, key, arguments)
        return listen(channel, queue, auto_ack=True)


def listen(channel, queue, **options):
    inbox = []
    channel.basic_consume(queue, lambda _, *message: inbox.append(Message(*message)), **options)
    return inbox


def ready(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def raises(kind, action):
    try:
        action()
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


def hello(stage):
    sender, receiver = stage.channel(), stage.channel()
    queue = stage.queue(sender)
    sender.basic_publish("", queue, "Hello World!")
    stage.queue(receiver)
    inbox = listen(receiver, queue, auto_ack=True)
    stage.expect(inbox, "Hello World!")
    method = inbox[0].method
    same((method.exchange, method.routing_key, method.redelivered), ("", queue, False))


def work_queues(stage):
    """A busy worker gets no more, and the task of one that leaves goes to another."""
    boss, slow, quick = stage.channel(), stage.channel(), stage.channel()
    queue = stage.queue(boss, arguments=QUORUM)
    tasks = [f"task {number}" for number in range(10)]
    for task in tasks:
        boss.basic_publish("", queue, task, PERSISTENT)
    slow.basic_qos(prefetch_count=1)
    held = listen(slow, queue)
    stage.expect(held, tasks[0])
    done = []

    def work(channel, *message):
        done.append(Message(*message))
        channel.basic_ack(done[-1].method.delivery_tag)

    quick.basic_qos(prefetch_count=1)
    quick.basic_consume(queue, work)
    stage.expect(done, *tasks[1:])
    stage.expect(held, tasks[0])
    slow.connection.close()
    stage.expect(done, *tasks[1:], tasks[0])
    same([message.method.redelivered for message in done], [False] * 9 + [True])
    quick.connection.close()
    same(boss.basic_get(queue), (None, None, None))


def round_robin(stage):
    boss = stage.channel(confirms=True)
    queue = stage.queue(boss)
    first, second = (listen(stage.channel(), queue, auto_ack=True) for _ in range(2))
    for number in range(6):
        boss.basic_publish("", queue, str(number))
    stage.until("six messages", lambda: len(first) + len(second) == 6)
    shares = sorted(b"".join(message.body for message in inbox) for inbox in (first, second))
    same(shares, [b"024", b"135"])


def publish_subscribe(stage):
    publisher = stage.channel(confirms=True)
    publisher.exchange_declare(stage.name, "fanout")
    publisher.basic_publish(stage.name, "", "unheard")
    early = stage.subscribe("")
    publisher.basic_publish(stage.name, "any", "one")
    late = stage.subscribe("ignored")
    publisher.basic_publish(stage.name, "", "two")
    stage.expect(early, "one", "two")
    stage.expect(late, "two")


def route(stage, kind, keys, expected):
    """`expected` has the keys that reach a queue, by the keys that it is bound with."""
    publisher = stage.channel()
    publisher.exchange_declare(stage.name, kind)
    inboxes = {bindings: stage.subscribe(*bindings.split(), END) for bindings in expected}
    for key in [*keys.split(), END]:
        publisher.basic_publish(stage.name, key, key)
    for bindings, inbox in inboxes.items():
        stage.expect(inbox, *expected[bindings].split(), END)
        same([it.method.routing_key for it in inbox], [it.body.decode() for it in inbox])


def routing(stage):
    expected = {"error": "error", "info warning error": "info error warning", "*": ""}
    route(stage, "direct", "info error debug warning", expected)


def topics(stage):
    keys = "eu.order.paid us.order.sent eu.refund.paid eu eu.order.paid.late order"
    expected = {
        "*.order.*": "eu.order.paid us.order.sent",
        "*.*.paid eu.#": "eu.order.paid eu.refund.paid eu eu.order.paid.late",
        "#.order.#": "eu.order.paid us.order.sent eu.order.paid.late order",
        "#": keys,
    }
    route(stage, "topic", keys, expected)


def headers(stage):
    publisher = stage.channel()
    publisher.exchange_declare(stage.name, "headers")
    wanted = {"format": "pdf", "pages": 2}
    both, either = (stage.subscribe("", arguments=wanted | {"x-match": x}) for x in ("all", "any"))
    for body, table in [("one", {"pages": 2}), ("none", {"pages": "2"}), ("two", wanted)]:
        publisher.basic_publish(stage.name, "", body, BasicProperties(headers=table))
    stage.expect(both, "two")
    stage.expect(either, "one", "two")


def call_squares(stage, client, replies):
    server = stage.channel()
    queue = stage.queue(server)

    def serve(channel, method, request, body):
        answer = BasicProperties(correlation_id=request.correlation_id)
        channel.basic_publish("", request.reply_to, str(int(body) ** 2), answer)
        channel.basic_ack(method.delivery_tag)

    server.basic_qos(prefetch_count=1)
    server.basic_consume(queue, serve)
    inbox = listen(client, replies, auto_ack=True)
    for number in "345":
        request = BasicProperties(reply_to=replies, correlation_id=f"call {number}")
        client.basic_publish("", queue, number, request)
    stage.expect(inbox, "9", "16", "25")
    same([it.properties.correlation_id for it in inbox], ["call 3", "call 4", "call 5"])


def rpc(stage):
    client = stage.channel()
    call_squares(stage, client, client.queue_declare("", exclusive=True).method.queue)


def direct_reply_to(stage):
    call_squares(stage, stage.channel(), "amq.rabbitmq.reply-to")


def confirms(stage):
    channel = stage.channel(confirms=True)
    queue = stage.queue(channel, arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    for body in "12":
        channel.basic_publish("", queue, body, PERSISTENT, mandatory=True)
    same(ready(stage.channel(), queue), 2)
    raises(NackError, lambda: channel.basic_publish("", queue, "3", PERSISTENT))
    channel.basic_publish("", f"{queue}-absent", "dropped")
    error = raises(
        UnroutableError, lambda: channel.basic_publish("", f"{queue}-absent", "4", mandatory=True)
    )
    same([(it.method.reply_code, it.body) for it in error.messages], [(312, b"4")])
    stage.expect(listen(channel, queue), "1", "2")
    private = channel.queue_declare("", exclusive=True).method.queue
    channel.basic_publish("", private, "5")
    same(channel.basic_get(private)[2], b"5")


def properties(stage):
    """Every property and kind of header, with an empty body and one of many frames."""
    channel = stage.channel()
    queue = stage.queue(channel)
    table = {"text": "ü", "bytes": b"\xff\x00", "int": -7, "long": 1 << 40, "true": True}
    table |= {"void": None, "price": decimal.Decimal("1.25"), "nested": {"list": [1, "a", {}]}}
    table |= {"time": datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc)}
    texts = "content_type content_encoding correlation_id reply_to message_id type app_id"
    sent = BasicProperties(
        **{name: f"the {name}" for name in texts.split()},
        headers=table,
        delivery_mode=2,
        priority=3,
        expiration="600000",
        timestamp=1_600_000_000,
        user_id=pika.URLParameters(urls()[0]).credentials.username,
    )
    bodies = [b"", random.Random(1).randbytes(1_000_000)]
    for body in bodies:
        channel.basic_publish("", queue, body, sent)
    inbox = listen(stage.channel(), queue)
    stage.until("both messages", lambda: len(inbox) == 2)
    assert [message.body for message in inbox] == bodies, "a body has changed"
    same([vars(message.properties) for message in inbox], [vars(sent)] * 2)


def retries(stage):
    """A rejected message waits in a second queue, and comes back when it expires there."""
    channel = stage.channel()

    def dead_letters_to(suffix):
        return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": stage.name + suffix}

    work = stage.queue(channel, arguments=dead_letters_to("-wait"))
    wait = stage.queue(channel, "-wait", dead_letters_to("") | {"x-message-ttl": 100})
    inbox = listen(channel, work)
    channel.basic_publish("", work, "job", PERSISTENT)
    began = time.monotonic()
    for attempt in 1, 2:
        stage.expect(inbox, *["job"] * attempt)
        channel.basic_reject(inbox[-1].method.delivery_tag, requeue=False)
    stage.expect(inbox, "job", "job", "job")
    assert time.monotonic() - began > 0.19, "it came back early"
    table = inbox[-1].properties.headers
    deaths = [(death["queue"], death["reason"], death["count"]) for death in table["x-death"]]
    same(deaths, [(wait, "expired", 2), (work, "rejected", 2)])
    same((table["x-first-death-queue"], table["x-last-death-reason"]), (work, "expired"))


def poison(stage):
    channel = stage.channel()
    parked = stage.queue(channel, "-parked")
    dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": parked}
    queue = stage.queue(channel, arguments=QUORUM | dead_letters | {"x-delivery-limit": 2})
    counts = []

    def fail(channel, method, properties, _):
        counts.append((properties.headers or {}).get("x-delivery-count", 0))
        channel.basic_reject(method.delivery_tag, requeue=True)

    channel.basic_consume(queue, fail)
    inbox = listen(channel, parked)
    channel.basic_publish("", queue, "poison", PERSISTENT)
    stage.expect(inbox, "poison")
    same(
        (counts, inbox[0].properties.headers["x-first-death-reason"]), ([0, 1, 2], "delivery_limit")
    )


def priorities(stage):
    channel = stage.channel(confirms=True)
    queue = stage.queue(channel, arguments={"x-max-priority": 5})
    for body, priority in [("unset", None), ("low", 1), ("top", 5), ("capped", 9), ("mid", 3)]:
        channel.basic_publish("", queue, body, BasicProperties(priority=priority))
    stage.expect(listen(stage.channel(), queue), "top", "capped", "mid", "low", "unset")


def transactions(stage):
    channel = stage.channel()
    queue = stage.queue(channel)
    channel.tx_select()
    channel.basic_publish("", queue, "undone", PERSISTENT)
    channel.tx_rollback()
    channel.basic_publish("", queue, "done", PERSISTENT)
    same(ready(channel, queue), 0)
    channel.tx_commit()
    inbox = listen(channel, queue)
    stage.expect(inbox, "done")
    channel.basic_ack(inbox[0].method.delivery_tag)
    channel.tx_rollback()
    channel.close()
    stage.expect(listen(stage.channel(), queue), "done")


def streams(stage):
    channel = stage.channel(confirms=True)
    stream = stage.queue(channel, arguments={"x-queue-type": "stream"})

    def read_from(offset):
        reader = stage.channel()
        reader.basic_qos(prefetch_count=10)
        return listen(reader, stream, arguments={"x-stream-offset": offset})

    for body in "abc":
        channel.basic_publish("", stream, body)
    whole, rest, new = read_from("first"), read_from(2), read_from("next")
    channel.basic_publish("", stream, "d")
    stage.expect(whole, *"abcd")
    stage.expect(rest, *"cd")
    stage.expect(new, "d")
    same([message.properties.headers["x-stream-offset"] for message in whole], [0, 1, 2, 3])


def standby(stage):
    """A single active consumer, its successor, and the notice that their queue is deleted."""
    boss, active, spare = stage.channel(confirms=True), stage.channel(), stage.channel()
    queue = stage.queue(boss, arguments={"x-single-active-consumer": True})
    first, second, cancels = listen(active, queue), listen(spare, queue), []
    spare.add_on_cancel_callback(cancels.append)
    for body in "ab":
        boss.basic_publish("", queue, body)
    stage.expect(first, "a", "b")
    active.basic_ack(first[0].method.delivery_tag)
    active.connection.close()
    stage.expect(second, "b")
    boss.queue_delete(queue)
    stage.until("basic.cancel", lambda: cancels)


def refusals(stage):
    owner, other = stage.channel(), stage.channel().connection
    queue, private = stage.queue(owner), owner.queue_declare("", exclusive=True).method.queue

    def code(action):
        return raises(ChannelClosedByBroker, lambda: action(other.channel())).reply_code

    same(code(lambda it: it.queue_declare(f"{queue}-absent", passive=True)), 404)
    same(code(lambda it: it.queue_declare(queue, durable=False)), 406)
    same(code(lambda it: it.exchange_declare("amq.mine")), 403)
    same(code(lambda it: it.basic_get(private)), 405)
    owner.connection.close()
    stage.until("the queue to go", lambda: code(lambda it: it.basic_get(private)) == 404)


TUTORIALS = [hello, work_queues, round_robin, publish_subscribe, routing, topics, rpc, confirms]
OTHERS = [headers, direct_reply_to, properties, retries, poison, priorities, transactions]

if __name__ == "__main__":
    sys.exit(play([*TUTORIALS, *OTHERS, streams, standby, refusals], Stage))
