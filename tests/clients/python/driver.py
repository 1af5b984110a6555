"""The command line and line format that docs/testing.md describes, for the Python drivers."""

import sys
from typing import NamedTuple


class Record(NamedTuple):
    partition: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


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
    print(offset, record.partition, *map(encode, fields))


def main(produce, consume):
    """`consume` yields (offset, Record) pairs, `count` of them."""
    match sys.argv[1:]:
        case ["produce", broker, topic, codec]:
            produce(broker, topic, codec, map(parse, sys.stdin))
        case ["consume", broker, topic, partitions, count]:
            for offset, record in consume(broker, topic, int(partitions), int(count)):
                show(offset, record)
        case other:
            sys.exit(f"unknown command: {other}")
