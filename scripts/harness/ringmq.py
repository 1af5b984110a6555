"""RingMQ's side of `scripts/compare`: one node, or a cluster of three."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from . import limits, rocketmq
from .bench import Command, Harness, broker_flags, in_turns
from .builds import earlier_build
from .cluster import Cluster
from .node import ROCKETMQ_SETTINGS, free_ports
from .scraper import Scraper

QUICK_FIGURES = (
    *(f"{name}.{it}" for name in ("small", "bulk", "wide", "amqp") for it in ("throughput", "cpu")),
    *("tail.p50", "tail.p99", "transactions.throughput", "backlog.bandwidth"),
    *("start.time", "start.memory", "create.time"),
)
QUICK_TOLERANCE_PERCENT = 15
# Runs that take milliseconds scatter widely and cost little, so --quick makes more of them.
QUICK_EXTRA_REPEATS = {"start": 5, "create": 5}
MIN_SCRAPED_RATE_RATIO = 0.97


def launch(harness: Harness, binary: Path, directory: Path, *settings: str) -> Command:
    """The flags with which ringmq-bench starts a node, and stops it afterwards."""
    options, (port,) = harness.options, free_ports("127.0.0.1", 1)
    listener = "rocketmq.namesrv" if options.rocketmq else "amqp" if options.amqp else "kafka"
    own = ["kafka.port=0", "http.port=0", "peer.port=off", "amqp.port=off", *ROCKETMQ_SETTINGS]
    own += ["log.level=warn", f"{listener}.port={port}"]
    if options.tls:
        own += [f"tls.cert={harness.certificate}", f"tls.key={harness.certificate}"]
    serve: list[str | Path] = [binary, "serve", "--data-dir", directory, "--memory=1GiB"]
    serve += [f"--cores={options.broker_core}"]
    serve += [f"--set={setting}" for setting in (*own, *settings, *options.set)]
    flags = ["--keep", f"--broker=127.0.0.1:{port}"]
    flags += [rocketmq.PROTOCOL] if options.rocketmq else []
    return [*flags, "--", *harness.on_broker_core(*serve)]


def measure_backlog(harness: Harness, builds: dict[str, Path], turns: Iterator[str]) -> None:
    with harness.data_directory() as parent:
        logs = {label: parent / str(index) for index, label in enumerate(builds)}
        for label, log in logs.items():
            harness.fill_backlog(launch(harness, builds[label], log))
        for label in turns:
            broker = launch(harness, builds[label], logs[label])
            harness.bench(label, "backlog", broker, "--topic=backlog", "--drop-caches", logs[label])


def measure_node(harness: Harness) -> Sequence[str]:
    """Every run has a new process, so no cache survives, and but for backlog a new directory."""
    options = harness.options
    builds, flags = {"RingMQ": options.bin / "ringmq"}, []
    if options.quick:
        earlier, builds[earlier] = earlier_build(options.against)
        flags = [f"--baseline={earlier}", "--check", f"--tolerance={QUICK_TOLERANCE_PERCENT}"]
        flags += [f"--goal={name}=1" for name in QUICK_FIGURES]
        flags += [f"--note=A figure misses if it is over {QUICK_TOLERANCE_PERCENT}% worse."]
    for workload in options.workloads:
        repeats = options.repeats * (QUICK_EXTRA_REPEATS.get(workload, 1) if options.quick else 1)
        turns = in_turns(list(builds), repeats)
        if workload == "backlog":
            measure_backlog(harness, builds, turns)
            continue
        for label in turns:
            with harness.data_directory() as directory:
                harness.bench(label, workload, launch(harness, builds[label], directory))
            limits.probe(harness, workload)
    return flags


def measure_scraping(harness: Harness) -> Sequence[str]:
    """Runs during which /metrics is read every second take turns with runs without."""
    options, scraper = harness.options, Scraper(*free_ports("127.0.0.1", 1))
    settings = {"scraped": [f"http.port={scraper.port}"], "unscraped": []}
    for label in in_turns(list(settings), options.repeats):
        with harness.data_directory() as directory:
            broker = launch(harness, options.bin / "ringmq", directory, *settings[label])
            harness.bench(label, "small", broker)
    scraper.finish()
    return ["--baseline=unscraped", f"--goal=small.throughput={MIN_SCRAPED_RATE_RATIO}"]


def measure_cluster(harness: Harness) -> Sequence[str]:
    """Every run has a new cluster."""
    options = harness.options
    flags = ["--memory=1GiB", *(f"--set={setting}" for setting in options.set)]
    for workload in options.workloads:
        for _ in range(options.repeats):
            with (
                harness.data_directory() as directory,
                closing(Cluster(options.bin, directory, options.broker_core, *flags)) as cluster,
            ):
                broker = broker_flags(cluster.addresses(), cluster.pids())
                harness.bench("RingMQ", workload, broker, "--keep")
            limits.probe(harness, workload)
    return []
