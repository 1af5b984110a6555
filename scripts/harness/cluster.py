"""Three nodes on loopback addresses, and waiting until their partitions are led."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from .bench import ROOT, TARGET
from .node import PATIENCE_SECONDS, Node, fail, free_ports
from .wire import Connection, Partition, succeeded

HOSTS = ("127.0.0.2", "127.0.0.3", "127.0.0.4")
REPLICAS = len(HOSTS)
POLL_SECONDS = 0.25


def await_brokers(addresses: Callable[[], list[str]], deadline: float) -> None:
    """Waits until each node's Metadata lists them all."""

    def lists_all(address: str) -> bool:
        with contextlib.suppress(OSError), closing(Connection(address)) as connection:
            return len(connection.brokers()) == len(addresses())
        return False

    while not all(map(lists_all, addresses())):
        if time.monotonic() > deadline:
            fail("the nodes did not find each other")
        time.sleep(POLL_SECONDS)


class Cluster:
    """A node keeps its address and data when it is restarted. Closing is `kill -9` for all."""

    def __init__(self, binaries: Path, data: Path, core: int, *flags: str) -> None:
        self.binaries, self.data, self.core, self.flags = binaries, data, core, flags
        # Each has one for clients and one for peers.
        self.ports = {host: free_ports(host, 2) for host in HOSTS}
        self.nodes: dict[str, Node] = {}
        try:
            self.start(*HOSTS)
            await_brokers(self.addresses, time.monotonic() + PATIENCE_SECONDS)
        except BaseException:
            self.close()
            raise

    def start(self, *hosts: str) -> None:
        # None is ready until a majority runs.
        peers = ",".join(f"{host}:{peer_port}" for host, (_, peer_port) in self.ports.items())
        for host in hosts:
            kafka_port, peer_port = self.ports[host]
            flags = [f"--host={host}", f"--peers={peers}", f"--cores={self.core}"]
            flags += [f"--set=kafka.port={kafka_port}", f"--set=peer.port={peer_port}", *self.flags]
            wrapper = ["taskset", "-c", str(self.core)]
            self.nodes[host] = self.launch(host, flags, wrapper)
        for host in hosts:
            self.nodes[host].await_ready()

    def launch(self, host: str, flags: Sequence[str], wrapper: Sequence[str | Path]) -> Node:
        return Node(self.binaries, self.data / host, *flags, wrapper=wrapper, awaits_ready=False)

    def kill(self, host: str) -> None:
        self.nodes.pop(host).close()

    def terminate(self, host: str) -> None:
        process = self.nodes[host].process
        process.terminate()
        if status := process.wait(PATIENCE_SECONDS):
            fail(f"{host} ended with status {status} after SIGTERM")
        del self.nodes[host]

    def close(self) -> None:
        for node in self.nodes.values():
            node.close()

    def addresses(self) -> list[str]:
        """Of the nodes that should be running. Fails if one is not."""
        for host, node in self.nodes.items():
            if node.process.poll() is not None:
                fail(f"{host} ended by itself, with status {node.process.returncode}")
        return [node.address for node in self.nodes.values()]

    def pids(self) -> list[int]:
        return [node.process.pid for node in self.nodes.values()]

    def create_topic(self, topic: str, partitions: int) -> None:
        with closing(Connection(self.addresses()[0])) as connection:
            connection.create_topic(topic, partitions, REPLICAS)

    def metadata(self, topic: str) -> dict[int, Partition]:
        with closing(Connection(self.addresses()[0])) as connection:
            return connection.metadata(topic)

    def end_offsets(self, topic: str, partitions: Collection[int]) -> dict[int, int]:
        """Of the partitions whose leader answers, which it does once a majority confirms it."""
        led = defaultdict(list)
        for index, partition in self.metadata(topic).items():
            if index in partitions:
                led[partition.leader].append(index)
        ends = {}
        for address in filter(led.__contains__, self.addresses()):
            with closing(Connection(address)) as connection:
                for index, error, offset in connection.end_offsets(topic, led[address]):
                    if succeeded(error, f"ListOffsets of {topic}"):
                        ends[index] = offset
        return ends

    def await_leaders(
        self, topic: str, partitions: Collection[int], deadline: float
    ) -> dict[int, int]:
        """Returns the end offsets, once each partition's leader has given one."""
        ends: dict[int, int] = {}
        while True:
            ends |= self.end_offsets(topic, set(partitions) - ends.keys())
            if len(ends) == len(partitions):
                return ends
            if time.monotonic() > deadline:
                fail(f"{len(partitions) - len(ends)} partitions of {topic} found no leader")
            time.sleep(POLL_SECONDS)

    def await_in_sync(self, topic: str, deadline: float) -> None:
        while True:
            copies = [partition.in_sync for partition in self.metadata(topic).values()]
            if min(copies, default=0) == REPLICAS:
                return
            if time.monotonic() > deadline:
                fail(f"some replicas of {topic} did not get in sync")
            time.sleep(POLL_SECONDS)


def add_options(parser: argparse.ArgumentParser, memory: str) -> None:
    """Those that `scratch_cluster` reads."""
    option = parser.add_argument
    option("--memory", default=memory, metavar="SIZE", help=f"of each node; default: {memory}")
    option("--set", action="append", default=[], metavar="KEY=VALUE", help="a node setting")
    option("--broker-core", type=int, default=0, metavar="N", help="for all nodes; default: 0")
    option("--load-core", type=int, default=1, metavar="N", help="for this script; default: 1")
    option("--bin", type=Path, metavar="DIR", help="default: a new release build")
    option("--scratch", type=Path, default=TARGET, metavar="DIR", help="for the data")


@contextlib.contextmanager
def scratch_cluster(options: argparse.Namespace) -> Iterator[Cluster]:
    """A new cluster on one core, with this script on another. Its data is deleted afterwards."""
    if absent := {options.broker_core, options.load_core} - os.sched_getaffinity(0):
        fail(f"core {min(absent)} is not available; see --broker-core and --load-core")
    if options.bin is None:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    os.sched_setaffinity(0, {options.load_core})
    binaries = options.bin or TARGET / "release"
    flags = [f"--memory={options.memory}", *(f"--set={each}" for each in options.set)]
    options.scratch.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="cluster-", dir=options.scratch) as data,
        closing(Cluster(binaries, Path(data), options.broker_core, *flags)) as cluster,
    ):
        yield cluster


def verdict(figure: str, is_met: bool) -> bool:
    print(f"{figure}: {'met' if is_met else 'MISSED'}", flush=True)
    return is_met


def run_script(meets_goals: Callable[[], bool]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        sys.exit(not meets_goals())
    except KeyboardInterrupt:
        sys.exit(130)
    except (OSError, subprocess.SubprocessError) as error:
        fail(str(error))
