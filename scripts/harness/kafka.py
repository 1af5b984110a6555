"""Real Kafka's side of `scripts/compare`: one node, or a cluster of three."""

import contextlib
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .bench import ROOT, Command, Harness, broker_flags, running, say
from .cluster import HOSTS, await_brokers
from .node import cpu_seconds, fail, free_ports

PEER = ROOT / "scripts" / "peer"
# Kafka would otherwise remove a deleted topic's files a minute later, during another run.
SETTINGS = ("log.segment.delete.delay.ms=500", "log.initial.task.delay.ms=1000")
PATIENCE_SECONDS = 180
# For followers to finish copying after the load has ended.
DRAIN_SECONDS = 2


@dataclass
class Kafka:
    """Running nodes. Each has a directory under `directory`."""

    directory: Path
    nodes: dict[str, "subprocess.Popen[bytes]"]
    tls_address: str | None

    def addresses(self) -> list[str]:
        if any(node.poll() is not None for node in self.nodes.values()):
            fail("Kafka ended by itself")
        return list(self.nodes)

    def pids(self) -> list[int]:
        return [node.pid for node in self.nodes.values()]

    def await_quiet(self) -> None:
        """Waits until it has removed the last run's topic and is idle."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            before = {pid: cpu_seconds(pid) for pid in self.pids()}
            time.sleep(0.5)
            is_idle = all(cpu_seconds(pid) - was < 0.05 for pid, was in before.items())
            if is_idle and not any(self.directory.glob("*/log/ringmq-bench-*")):
                return
        fail("Kafka did not become idle between runs")


def commands(
    harness: Harness, directory: Path, hosts: Sequence[str]
) -> tuple[dict[str, Command], str | None]:
    """What launches each node, by its address, and with --tls where one node takes TLS."""
    nodes = [(number, host, *free_ports(host, 3)) for number, host in enumerate(hosts, 1)]
    voters = ",".join(f"{number}@{host}:{controller}" for number, host, _, controller, _ in nodes)
    launches, tls_address = {}, None
    for number, host, port, controller, tls_port in nodes:
        environment = ["env", f"NODE_ID={number}", f"VOTERS={voters}", f"HOST={host}"]
        environment += [f"PORT={port}", f"CONTROLLER_PORT={controller}"]
        if harness.options.tls:
            environment += [f"TLS_PEM={harness.certificate}", f"TLS_PORT={tls_port}"]
            tls_address = f"{host}:{tls_port}"
        launches[f"{host}:{port}"] = harness.on_broker_core(
            *environment, PEER, "kafka", directory / str(number), *SETTINGS
        )
    return launches, tls_address


@contextlib.contextmanager
def started(harness: Harness, hosts: Sequence[str]) -> Iterator[Kafka]:
    """Load runs inside the block, so however that ends, the load stops before any node does."""
    with harness.data_directory() as directory, contextlib.ExitStack() as stack:
        launches, tls_address = commands(harness, directory, hosts)
        nodes = {
            address: stack.enter_context(running(command, subprocess.DEVNULL))
            for address, command in launches.items()
        }
        if len(nodes) > 1:
            stack.callback(time.sleep, DRAIN_SECONDS)
        kafka = Kafka(directory, nodes, tls_address)
        await_brokers(kafka.addresses, time.monotonic() + PATIENCE_SECONDS)
        yield kafka


def measure(harness: Harness) -> None:
    options = harness.options
    hosts = HOSTS if options.cluster else ["127.0.0.1"]
    if "start" in options.workloads:
        for _ in range(options.repeats):
            with harness.data_directory() as directory:
                ((address, command),) = commands(harness, directory, hosts)[0].items()
                harness.bench("Kafka", "start", ["--keep", f"--broker={address}", "--", *command])
    # Deleting wide's 4,000 partitions is slow, so it goes last and keeps them.
    workloads = sorted(
        (name for name in options.workloads if name != "start"), key=lambda name: name == "wide"
    )
    if workloads:
        with started(harness, hosts) as kafka:
            measure_warm(harness, workloads, kafka)


def measure_warm(harness: Harness, workloads: list[str], kafka: Kafka) -> None:
    addresses = [kafka.tls_address] if kafka.tls_address else kafka.addresses()
    broker = broker_flags(addresses, kafka.pids())
    warmup = harness.options.jvm_warmup
    flags: dict[str, Command] = {
        "wide": ["--topic=wide", "--keep"],
        "backlog": ["--topic=backlog", "--drop-caches", kafka.directory],
    }
    if warmup:
        say(f"warming Kafka for {warmup:g} s")
        harness.bench(None, "small", broker, seconds=warmup)
    for workload in workloads:
        own = flags.get(workload, [])
        if workload == "backlog":
            harness.fill_backlog(["--keep", *broker])
        if warmup and workload != "small":
            say(f"warming Kafka's path for {workload}")
            smaller = ["--partitions=500"] if workload == "create" else []
            harness.bench(None, workload, broker, *own, *smaller, seconds=warmup / 4)
        for _ in range(harness.options.repeats):
            kafka.await_quiet()
            harness.write_back()
            harness.bench("Kafka", workload, broker, *own)
