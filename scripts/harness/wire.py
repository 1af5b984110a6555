"""The few Kafka requests with which a script watches leaders and writes through a fault."""

import socket
import struct
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .node import fail

# API keys, each with a version whose fields have fixed places.
PRODUCE, LIST_OFFSETS, METADATA, CREATE_TOPICS = (0, 3), (2, 1), (3, 7), (19, 2)
DELETE_TOPICS = (20, 1)
TIMEOUT_SECONDS = 30
MAX_RESPONSE_BYTES = 64 << 20
RETRIABLE = {
    3: "UNKNOWN_TOPIC_OR_PARTITION",
    5: "LEADER_NOT_AVAILABLE",
    6: "NOT_LEADER_OR_FOLLOWER",
    7: "REQUEST_TIMED_OUT",
    19: "NOT_ENOUGH_REPLICAS",
    20: "NOT_ENOUGH_REPLICAS_AFTER_APPEND",
    41: "NOT_CONTROLLER",
    56: "KAFKA_STORAGE_ERROR",
    78: "OFFSET_NOT_AVAILABLE",
}
CASTAGNOLI = 0x82F63B78


class Partition(NamedTuple):
    """What Metadata says of a partition. The leader is an address."""

    leader: str | None
    epoch: int
    in_sync: int


class Answer(NamedTuple):
    partition: int
    error: int
    offset: int


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.place = data, 0

    def take(self, layout: str) -> tuple[Any, ...]:
        fields = struct.unpack_from(f">{layout}", self.data, self.place)
        self.place += struct.calcsize(f">{layout}")
        return fields

    def count(self) -> int:
        return int(self.take("i")[0])

    def string(self) -> str:
        return str(self.take(f"{max(self.take('h')[0], 0)}s")[0], errors="replace")

    def rows(self, layout: str) -> Iterator[tuple[Any, ...]]:
        return (self.take(layout) for _ in range(self.count()))

    def integers(self) -> tuple[int, ...]:
        return self.take(f"{self.count()}i")


def string(text: str) -> bytes:
    return struct.pack(">h", len(text.encode())) + text.encode()


def array(items: Sequence[bytes]) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


def varint(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ CASTAGNOLI * (crc & 1)
    return crc ^ 0xFFFFFFFF


def batch_of(value: bytes) -> bytes:
    """One record without a key, from a producer that is not idempotent."""
    record = bytes(3) + varint(-1) + varint(len(value)) + value + varint(0)
    now = round(time.time() * 1000)
    body = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + varint(len(record)) + record
    checked = struct.pack(">ibI", -1, 2, crc32c(body)) + body
    return struct.pack(">qi", 0, len(checked)) + checked


def succeeded(error: int, subject: str) -> bool:
    """False if a client would retry. Any other error ends the script."""
    if error and error not in RETRIABLE:
        fail(f"{subject} got Kafka error {error}")
    return not error


class Connection:
    """Blocking. Every method raises `OSError` if the node is gone or silent."""

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), TIMEOUT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.responses = self.socket.makefile("rb")

    def close(self) -> None:
        self.responses.close()
        self.socket.close()

    def read(self, size: int) -> bytes:
        if not 0 < size <= MAX_RESPONSE_BYTES:
            fail(f"a node announced a response of {size} bytes")
        data = self.responses.read(size)
        if len(data) < size:
            raise ConnectionResetError("the node closed the connection")
        return data

    def call(self, api: tuple[int, int], body: bytes) -> Reader:
        request = struct.pack(">hhi", *api, 0) + string("ringmq-scripts") + body
        self.socket.sendall(struct.pack(">i", len(request)) + request)
        reader = Reader(self.read(Reader(self.read(4)).count()))
        reader.take("4x")
        return reader

    def create_topic(self, topic: str, partitions: int, replicas: int) -> None:
        asked = string(topic) + struct.pack(">ih", partitions, replicas) + array([]) + array([])
        body = array([asked]) + struct.pack(">i?", TIMEOUT_SECONDS * 1000, False)
        reader = self.call(CREATE_TOPICS, body)
        reader.take("8x")
        reader.string()
        if error := reader.take("h")[0]:
            fail(f"creating {topic} got Kafka error {error}: {reader.string()!r}")

    def delete_topic(self, topic: str) -> None:
        body = array([string(topic)]) + struct.pack(">i", TIMEOUT_SECONDS * 1000)
        reader = self.call(DELETE_TOPICS, body)
        reader.take("8x")
        reader.string()
        if error := reader.take("h")[0]:
            fail(f"deleting {topic} got Kafka error {error}")

    def brokers(self) -> dict[int, str]:
        return read_brokers(self.call(METADATA, array([]) + struct.pack("?", False)))

    def metadata(self, topic: str) -> dict[int, Partition]:
        """Empty while the node does not know the topic."""
        reader = self.call(METADATA, array([string(topic)]) + struct.pack("?", False))
        addresses = read_brokers(reader)
        reader.string()
        succeeded(reader.take("8xh")[0], f"Metadata of {topic}")
        reader.string()
        reader.take("x")
        partitions = {}
        for _, index, leader, epoch in reader.rows("hiii"):
            _replicas, in_sync, _offline = reader.integers(), reader.integers(), reader.integers()
            partitions[index] = Partition(addresses.get(leader), epoch, len(in_sync))
        return partitions

    def end_offsets(self, topic: str, partitions: Sequence[int]) -> list[Answer]:
        asked = array([struct.pack(">iq", index, -1) for index in partitions])
        reader = self.call(LIST_OFFSETS, struct.pack(">i", -1) + array([string(topic) + asked]))
        return answers(reader, "ih8xq", partitions)

    def produce(self, topic: str, partitions: Sequence[int], batch: bytes) -> list[Answer]:
        """Sends the batch to each partition, with acks=all."""
        data = array([struct.pack(">ii", index, len(batch)) + batch for index in partitions])
        body = struct.pack(">hhi", -1, -1, TIMEOUT_SECONDS * 1000) + array([string(topic) + data])
        return answers(self.call(PRODUCE, body), "ihq8x", partitions)


def read_brokers(reader: Reader) -> dict[int, str]:
    """The start of a Metadata response: each node's address."""
    reader.take("4x")
    addresses = {}
    for _ in range(reader.count()):
        (node,), host, (port,) = reader.take("i"), reader.string(), reader.take("i")
        reader.string()
        addresses[node] = f"{host}:{port}"
    return addresses


def answers(reader: Reader, layout: str, asked: Sequence[int]) -> list[Answer]:
    reader.take("4x")
    reader.string()
    found = [Answer(*row) for row in reader.rows(layout)]
    if sorted(answer.partition for answer in found) != sorted(asked):
        fail("a response does not name the partitions of its request")
    return found
