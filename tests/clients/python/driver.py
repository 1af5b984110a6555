"""The command line and line format that docs/testing.md describes, for the Python drivers."""

import select
import sys
from typing import NamedTuple

# How often a member of a group sends a heartbeat and commits.
TICK_MS = 200


class Record(NamedTuple):
    partition: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class Member(NamedTuple):
    broker: str
    topic: str
    group: str
    assignor: str
    session_ms: int
    instance: str | None = None


def decode(word):
    return None if word == "-" else bytes.fromhex(word[1:])


def encode(data):
    return "-" if data is None else "x" + data.hex()


def parse(line):
    partition, *words = line.split()
    key, value, *rest = map(decode, words)
    headers = [(name.decode(), data) for name, data in zip(rest[::2], rest[1::2], strict=True)]
    return Record(int(partition), key, value, headers)


def show(offset, record):
    fields = [record.key, record.value]
    for name, data in record.headers:
        fields += [name.encode(), data]
    say(offset, record.partition, *map(encode, fields))


def report(event, partitions):
    for partition in partitions:
        say(event, partition.partition)


def say(*words):
    """In one write, because a client may report from a thread of its own."""
    sys.stdout.write(" ".join(map(str, words)) + "\n")
    sys.stdout.flush()


def input_ended():
    return select.select([sys.stdin], [], [], 0)[0] and not sys.stdin.readline()


def main(produce, consume, join=None, transact=None, log_in=None):
    """`consume` and `join` yield (offset, Record) pairs: `count`, or until the input ends."""
    match sys.argv[1:]:
        case ["produce", broker, topic, codec]:
            produce(broker, topic, codec, map(parse, sys.stdin))
        case ["consume", broker, topic, partitions, count]:
            for offset, record in consume(broker, topic, int(partitions), int(count)):
                show(offset, record)
        case ["join", broker, topic, group, assignor, session_ms, *instance] if join:
            member = Member(broker, topic, group, assignor, int(session_ms), *instance)
            for offset, record in join(member):
                show(offset, record)
        case ["transact", broker, topic] if transact:
            transact(broker, topic)
        case ["log-in", broker, authority, password] if log_in:
            log_in(broker, authority, password)
        case other:
            sys.exit(f"unknown command: {other}")
