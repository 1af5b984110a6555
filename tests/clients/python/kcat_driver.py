"""Drives kcat, which usually links a much older librdkafka than confluent-kafka does."""

import subprocess
from itertools import groupby

from driver import Record, main

KEY_END = b"<key>"
RECORD_END = b"<end>"


def options_for(record):
    """kcat takes the partition, the headers and the meaning of an empty field once a run."""
    options = ["-p", str(record.partition)]
    for name, data in record.headers:
        options += ["-H", name if data is None else f"{name}={data.decode()}"]
    return [*options, "-Z"] if record.value is None else options


def framed(record):
    key = b"" if record.key is None else record.key + KEY_END
    return key + (record.value or b"") + RECORD_END


def produce(broker, topic, codec, records):
    command = [
        "kcat",
        "-P",
        "-b",
        broker,
        "-t",
        topic,
        "-z",
        codec,
        "-K",
        KEY_END,
        "-D",
        RECORD_END,
    ]
    for options, run in groupby(sorted(records, key=lambda r: r.partition), key=options_for):
        subprocess.run(command + options, input=b"".join(map(framed, run)), check=True)


def parse_headers(text):
    pairs = (pair.split(b"=", 1) for pair in text.split(b",") if pair)
    return [(name.decode(), None if data == b"NULL" else data) for name, data in pairs]


def consume(broker, topic, _partitions, count):
    command = ["kcat", "-C", "-b", broker, "-t", topic, "-o", "beginning", "-c", str(count)]
    # Without -E, kcat gives up as soon as its only broker restarts.
    command += ["-q", "-E", "-X", "check.crcs=true", "-f", r"%o %p %K %S %h\n%k%s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as kcat:
        while line := kcat.stdout.readline():
            *numbers, headers = line.removesuffix(b"\n").split(b" ", 4)
            offset, partition, *lengths = map(int, numbers)
            key, value = (None if length < 0 else kcat.stdout.read(length) for length in lengths)
            yield offset, Record(partition, key, value, parse_headers(headers))
    if kcat.returncode:
        raise subprocess.CalledProcessError(kcat.returncode, command)


main(produce, consume)
