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
GAUGES = {
    "resident MiB": ("process_resident_memory_bytes", MIB),
    "MiB in use": ("ringmq_memory_in_use_bytes", MIB),
    "descriptors": ("process_open_fds", 1),
}
DISK = "MiB of disk"
# What a median may grow by and still be flat. Disk comes and goes in whole segments.
MAX_GROWTH = {"resident MiB": 0.1, "MiB in use": 0.1, "descriptors": 0.1, DISK: 0.2}
COUNTERS = {
    "segments freed": (
        'ringmq_cleaner_jobs_total{kind="retirement"}',
        'ringmq_cleaner_jobs_total{kind="rewrite"}',
    ),
    "passes of compaction": ('ringmq_cleaner_jobs_total{kind="compaction"}',),
    "CPU seconds": ("process_cpu_seconds_total",),
}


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


class Vitals:
    def __init__(self) -> None:
        self.quarters = [Quarter() for _ in range(4)]
        # By process and figure, as a node that restarts counts from zero.
        self.counted: dict[tuple[int, str], float] = {}
        self.budget_bytes = math.inf

    def sample(self, quarter: Quarter, host: str, node: Node) -> dict[str, float]:
        metrics = scrape(node)
        self.budget_bytes = metrics["ringmq_memory_budget_bytes"]
        gauges = {figure: metrics[name] / unit for figure, (name, unit) in GAUGES.items()}
        gauges[DISK] = disk_bytes(node) / MIB
        for figure, value in gauges.items():
            quarter.gauges[host, figure].append(value)
        for figure, names in COUNTERS.items():
            key, total = (node.process.pid, figure), sum(metrics[name] for name in names)
            quarter.counts[host, figure] += total - self.counted.get(key, 0)
            self.counted[key] = total
        return gauges

    def verdicts(self, steady: str) -> Iterator[bool]:
        """`steady` is the host that was never restarted."""
        yield from map(self.judge_latency, PROTOCOLS)
        for host in HOSTS:
            # A restart hides a leak of memory.
            figures = MAX_GROWTH if host == steady else ("descriptors", DISK)
            yield from (self.judge_flatness(host, figure) for figure in figures)
            for figure in ("segments freed", "passes of compaction"):
                counts = [round(quarter.counts[host, figure]) for quarter in self.quarters]
                yield verdict(f"{host}, {figure}: {counts}; some in each", min(counts[1:]) > 0)
            seconds = [round(quarter.counts[host, "CPU seconds"]) for quarter in self.quarters]
            print(f"{host}, CPU seconds: {seconds}")

    def judge_latency(self, protocol: str) -> bool:
        quarters = [quarter.latencies[protocol] for quarter in self.quarters]
        p99s = [round(each.milliseconds(0.99), 2) for each in quarters]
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
