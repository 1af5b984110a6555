"""The brokers on which other projects' programs are run: real Kafka, one node, or three.

They have fixed ports, so a script that uses them moves into a network namespace first.
"""

import argparse
import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from .bench import ROOT, TARGET, running
from .cluster import Cluster, await_brokers
from .kafka import PEER
from .node import Node, fail

# That of scripts/peer.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ringmq-peers"
KAFKA_ADDRESS = "127.0.0.1:9092"
PATIENCE_SECONDS = 300
# Stock programs and three nodes share few cores, and a node that is only starved is not dead.
NODE_FLAGS = ("--memory=512MiB", "--set=shards=2", "--set=peer.timeout.ms=3s")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bin", type=Path, metavar="DIR", help="default: a new release build")


def binaries(options: argparse.Namespace) -> Path:
    directory: Path = options.bin or TARGET / "release"
    return directory.resolve()


def build(options: argparse.Namespace) -> None:
    if options.bin is None:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)


def await_true(what: str, is_true: Callable[[], object], pause_seconds: float = 0.5) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_true():
        if time.monotonic() > deadline:
            fail(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(pause_seconds)


@contextlib.contextmanager
def kafka(data: Path, *settings: str) -> Iterator[str]:
    """Yields its address."""
    with running(["env", "HEAP=512m", PEER, "kafka", data, *settings], subprocess.DEVNULL) as node:

        def addresses() -> list[str]:
            return [KAFKA_ADDRESS] if node.poll() is None else fail("Kafka ended by itself")

        await_brokers(addresses, time.monotonic() + PATIENCE_SECONDS)
        yield KAFKA_ADDRESS


def one_node(options: argparse.Namespace, data: Path, *flags: str) -> "closing[Node]":
    return closing(Node(binaries(options), data, *NODE_FLAGS, *flags))


def three_nodes(options: argparse.Namespace, data: Path) -> "closing[Cluster]":
    return closing(Cluster(binaries(options), data, min(os.sched_getaffinity(0)), *NODE_FLAGS))
