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
# These take Kafka many seconds, and are decided by a factor of hundreds.
RUN_ONCE = ("start", "create")
# Writing the backlog warms bulk's path. Deleting 4,000 partitions is slow, so they come last and stay.
ORDER = ("small", "backlog", "bulk", "tail", "transactions")
LAST = ("create", "wide")
LONGEST_PATH_WARMUP_SECONDS = 15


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
def started(harness: Harness, hosts: Sequence[str], *settings: str) -> Iterator[Kafka]:
    """Load runs inside the block, so however that ends, the load stops before any node does."""
    with harness.data_directory() as directory, contextlib.ExitStack() as stack:
        launches, tls_address = commands(harness, directory, hosts)
        nodes = {
            address: stack.enter_context(running([*command, *settings], subprocess.DEVNULL))
            for address, command in launches.items()
        }
        if len(nodes) > 1:
            stack.callback(time.sleep, DRAIN_SECONDS)
        kafka = Kafka(directory, nodes, tls_address)
        await_brokers(kafka.addresses, time.monotonic() + PATIENCE_SECONDS)
        yield kafka


def measure(harnesses: Sequence[Harness]) -> None:
    """One node serves every section. Plaintext is measured before any TLS has shaped its code."""
    first, hosts = harnesses[0], ["127.0.0.1"]
    if "start" in first.options.workloads:
        with first.data_directory() as directory:
            ((address, command),) = commands(first, directory, hosts)[0].items()
            first.bench("Kafka", "start", ["--keep", f"--broker={address}", "--", *command])
    plan = [(harness, name) for names in (ORDER, LAST) for harness in harnesses for name in names]
    plan = [(harness, name) for harness, name in plan if name in harness.options.workloads]
    if plan:
        with started(max(harnesses, key=lambda harness: harness.options.tls), hosts) as kafka:
            measure_plan(plan, kafka)


def measure_cluster(harnesses: Sequence[Harness]) -> None:
    with started(harnesses[0], HOSTS) as kafka:
        measure_plan([(it, name) for it in harnesses for name in it.options.workloads], kafka)


def flags_for(harness: Harness, kafka: Kafka) -> Command:
    tls_address = kafka.tls_address if harness.options.tls else None
    return broker_flags([tls_address] if tls_address else kafka.addresses(), kafka.pids())


def measure_plan(plan: Sequence[tuple[Harness, str]], kafka: Kafka) -> None:
    first = plan[0][0]
    if seconds := first.options.jvm_warmup:
        say(f"warming Kafka for {seconds:g} s")
        first.bench(None, "small", flags_for(first, kafka), seconds=seconds)
    for harness, workload in plan:
        # TLS brings much code that has not run yet.
        is_new_to_tls = harness.options.tls and workload == "small"
        warmup = seconds / 2 if is_new_to_tls else min(seconds / 4, LONGEST_PATH_WARMUP_SECONDS)
        has_backlog = "backlog" in harness.options.workloads
        is_warm = harness is first and (workload == "small" or workload == "bulk" and has_backlog)
        measure_workload(harness, workload, kafka, 0 if is_warm else warmup)


def measure_workload(harness: Harness, workload: str, kafka: Kafka, warmup: float) -> None:
    broker = flags_for(harness, kafka)
    # The topic that create makes is the one that wide writes to.
    own: Command = ["--topic=wide", "--keep"] if workload in LAST else []
    if workload == "backlog":
        own = ["--topic=backlog", "--drop-caches", kafka.directory]
        harness.fill_backlog(["--keep", *broker])
    if warmup:
        say(f"warming Kafka's path for {workload}")
        trial = ["--partitions=500"] if workload == "create" else own
        harness.bench(None, workload, broker, *trial, seconds=warmup)
    for _ in range(1 if workload in RUN_ONCE else harness.options.repeats):
        kafka.await_quiet()
        harness.write_back()
        harness.bench("Kafka", workload, broker, *own)
