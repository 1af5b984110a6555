"""Real RabbitMQ, and its side of `scripts/compare --amqp`.

It has fixed ports, so a script that uses it moves into a network namespace first.
"""

import contextlib
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from .bench import Command, Harness, output, running
from .kafka import PEER
from .node import PATIENCE_SECONDS, fail
from .rocketmq import await_idle

HOST, PORT = "127.0.0.1", 5672
ADDRESS = f"{HOST}:{PORT}"


def install() -> None:
    output(PEER, "prefix", "rabbitmq")


def url(address: str) -> str:
    return f"amqp://guest:guest@{address}/%2F"


def is_listening() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, PORT)) == 0


@contextlib.contextmanager
def started(directory: Path, wrapper: Command = ()) -> Iterator[int]:
    """Yields the id of its process, once it is ready."""
    with running([*wrapper, PEER, "rabbitmq", directory], subprocess.DEVNULL) as process:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_listening():
            if process.poll() is not None or time.monotonic() > deadline:
                fail("RabbitMQ did not start")
            time.sleep(0.2)
        yield int((directory / "broker.pid").read_text())


def measure(harnesses: Sequence[Harness]) -> None:
    """One process serves every run, each with a new quorum queue."""
    (harness,) = harnesses
    with (
        harness.data_directory() as directory,
        started(directory, harness.on_broker_core()) as pid,
    ):
        for _ in range(harness.options.repeats):
            await_idle(pid, "RabbitMQ")
            harness.write_back()
            harness.bench("RabbitMQ", "amqp", [f"--broker={ADDRESS}", f"--pid={pid}"])
