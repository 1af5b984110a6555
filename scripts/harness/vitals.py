"""What `scripts/soak` measures, quarter by quarter, and its verdicts on that."""

import contextlib
import http.client
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from .cluster import HOSTS, verdict
from .node import PATIENCE_SECONDS, Node

MIB = 2**20
PROTOCOLS = ("kafka", "rocketmq", "amqp")
MAX_P99_RATIO = 1.5
MIN_TIMED_SENDS = 1000
# Each bucket of latencies is this much wider than the one before.
BUCKET_RATIO = 1.01
MEMORY, IN_USE, DESCRIPTORS, DISK = (
    "MiB of memory",
    "MiB without caches",
    "descriptors",
    "MiB of disk",
)
# What a median may grow by and still be flat. Without caches there are only about 6 MiB, of which
# the allocator's slack is a good part. Disk comes and goes in whole segments.
MAX_GROWTH = {MEMORY: 0.1, IN_USE: 0.2, DESCRIPTORS: 0.1, DISK: 0.2}
CLEANING = ("segments freed", "passes of compaction")
# These only help to explain a p99.
STRAIN = ("CPU seconds", "syncs of over 25 ms")


class Latencies:
    def __init__(self) -> None:
        self.buckets: Counter[int] = Counter()

    def add(self, seconds: float) -> None:
        self.buckets[math.ceil(math.log(max(seconds, 1e-6), BUCKET_RATIO))] += 1

    def milliseconds(self, quantile: float) -> float:
        buckets = self.buckets.copy()
        rank = quantile * buckets.total()
        for bucket in sorted(buckets):
            if (rank := rank - buckets[bucket]) <= 0:
                return 1000 * BUCKET_RATIO**bucket
        return math.nan


def latencies_by_protocol() -> dict[str, Latencies]:
    return {protocol: Latencies() for protocol in PROTOCOLS}


@dataclass
class Quarter:
    latencies: dict[str, Latencies] = field(default_factory=latencies_by_protocol)
    # Both by host and figure.
    gauges: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    counts: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))

    def median(self, host: str, figure: str) -> float:
        return statistics.median(self.gauges[host, figure] or [math.nan])


def scrape(node: Node) -> dict[str, float]:
    connection = http.client.HTTPConnection(node.http, timeout=PATIENCE_SECONDS)
    with contextlib.closing(connection):
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    series = (line.rpartition(" ") for line in lines if line and not line.startswith("#"))
    return {name: float(value) for name, _, value in series}


def disk_bytes(node: Node) -> int:
    total = 0
    for path in node.data.glob("*/*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def read_gauges(node: Node, metrics: dict[str, float]) -> dict[str, float]:
    # The kernel drops and reloads the program's own pages as it likes.
    program = node.memory_bytes("RssFile")
    return {
        MEMORY: (metrics["process_resident_memory_bytes"] - program) / MIB,
        IN_USE: (metrics["ringmq_memory_in_use_bytes"] - program) / MIB,
        DESCRIPTORS: metrics["process_open_fds"],
        # Not judged, but most are open, so it tells stored data from a leak of descriptors.
        "files": len(list(node.data.glob("*/*"))),
        DISK: disk_bytes(node) / MIB,
    }


def read_counters(metrics: dict[str, float]) -> dict[str, float]:
    def jobs(kind: str) -> float:
        return metrics[f'ringmq_cleaner_jobs_total{{kind="{kind}"}}']

    def syncs_within(seconds: str) -> float:
        return metrics[f'ringmq_sync_duration_seconds_bucket{{le="{seconds}"}}']

    cleaning = jobs("retirement") + jobs("rewrite"), jobs("compaction")
    strain = metrics["process_cpu_seconds_total"], syncs_within("+Inf") - syncs_within("0.025")
    return dict(zip(CLEANING + STRAIN, cleaning + strain, strict=True))


class Vitals:
    def __init__(self) -> None:
        self.quarters = [Quarter() for _ in range(4)]
        # By process and figure, as a node that restarts counts from zero.
        self.counted: dict[tuple[int, str], float] = {}
        self.budget_bytes = math.inf

    def sample(self, quarter: Quarter, host: str, node: Node) -> dict[str, float]:
        metrics = scrape(node)
        self.budget_bytes = metrics["ringmq_memory_budget_bytes"]
        gauges = read_gauges(node, metrics)
        for figure, value in gauges.items():
            quarter.gauges[host, figure].append(value)
        for figure, total in read_counters(metrics).items():
            key = node.process.pid, figure
            quarter.counts[host, figure] += total - self.counted.get(key, 0)
            self.counted[key] = total
        return gauges

    def verdicts(self, steady: str) -> Iterator[bool]:
        """`steady` is the host that was never restarted."""
        yield from map(self.judge_latency, PROTOCOLS)
        for host in HOSTS:
            # A restart hides a leak of memory.
            figures = MAX_GROWTH if host == steady else (DESCRIPTORS, DISK)
            yield from (self.judge_flatness(host, figure) for figure in figures)
            for figure in CLEANING + STRAIN:
                counts = [round(quarter.counts[host, figure]) for quarter in self.quarters]
                if figure in CLEANING:
                    yield verdict(f"{host}, {figure}: {counts}", min(counts[1:]) > 0)
                else:
                    print(f"{host}, {figure}: {counts}")

    def judge_latency(self, protocol: str) -> bool:
        quarters = [quarter.latencies[protocol] for quarter in self.quarters]
        p99s = [round(each.milliseconds(0.99), 2) for each in quarters]
        print(f"{protocol}, p50 in ms: {[round(each.milliseconds(0.5), 2) for each in quarters]}")
        sends = min(each.buckets.total() for each in (quarters[0], quarters[-1]))
        ratio = p99s[-1] / p99s[0]
        figure = f"{protocol}, p99 in ms: {p99s}; last to first {ratio:.2f}, of {sends:,} sends"
        goal = f"(at most {MAX_P99_RATIO}, of at least {MIN_TIMED_SENDS:,})"
        return verdict(f"{figure} {goal}", ratio <= MAX_P99_RATIO and sends >= MIN_TIMED_SENDS)

    def judge_flatness(self, host: str, figure: str) -> bool:
        """From the second quarter on, as caches and topics fill in the first."""
        medians = [round(quarter.median(host, figure), 1) for quarter in self.quarters]
        growth, most = medians[-1] / medians[1] - 1, MAX_GROWTH[figure]
        return verdict(
            f"{host}, {figure}: {medians}; last to second {growth:+.1%} (at most {most:+.0%})",
            growth <= most,
        )
