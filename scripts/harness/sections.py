"""The sections of `scripts/compare`: what each measures, and its goals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from . import cleaner, kafka, rabbitmq, ringmq, rocketmq, shards, stress
from .bench import CLUSTER_FLAGS, Harness

WORKLOADS = ("small", "bulk", "wide", "tail", "transactions", "backlog", "start", "create")


@dataclass(frozen=True)
class Peer:
    name: str
    # One process serves all the sections that it is given.
    measure: Callable[[Sequence[Harness]], None]
    # It has fixed ports, or listens on every interface.
    needs_private_network: bool = False


@dataclass(frozen=True)
class Comparison:
    """A section whose runs end in one report."""

    workloads: Sequence[str]
    # Returns flags for `ringmq-bench report`.
    measure: Callable[[Harness], Sequence[str]]
    peer: Peer | None = None
    # How many times better than the peer each figure should be.
    goals: Mapping[str, float] = field(default_factory=dict)
    run_seconds: float = 5


KAFKA = Peer("Kafka", kafka.measure)
# Sections that follow each other and have the same peer share its warm process.
COMPARISONS = {
    "node": Comparison(
        WORKLOADS,
        ringmq.measure_node,
        KAFKA,
        {
            "small.throughput": 3.5,
            "bulk.throughput": 1.8,
            "bulk.cpu": 3,
            "wide.throughput": 6,
            "tail.p99": 5,
            "tail.p999": 5,
            "transactions.throughput": 3,
            "backlog.bandwidth": 1,
            "start.time": 20,
            "start.memory": 7,
            "create.time": 10,
        },
    ),
    "tls": Comparison(
        ("small", "bulk"), ringmq.measure_node, KAFKA, {"small.throughput": 1, "bulk.throughput": 1}
    ),
    "cluster": Comparison(
        tuple(CLUSTER_FLAGS),
        ringmq.measure_cluster,
        Peer("Kafka", kafka.measure_cluster),
        {"small.throughput": 10, "bulk.throughput": 4, "tail.p99": 10},
    ),
    "rocketmq": Comparison(
        ("small",),
        ringmq.measure_node,
        Peer("RocketMQ", rocketmq.measure, needs_private_network=True),
        {"small.throughput": 3.5},
    ),
    "amqp": Comparison(
        ("amqp",),
        ringmq.measure_node,
        Peer("RabbitMQ", rabbitmq.measure, needs_private_network=True),
        {"amqp.throughput": 2, "amqp.cpu": 5},
    ),
    "stress": Comparison(tuple(stress.CASES), stress.measure, run_seconds=4),
    "shards": Comparison(shards.WORKLOADS, shards.measure, run_seconds=3),
    "cleaner": Comparison(cleaner.WORKLOADS, cleaner.measure),
    "metrics": Comparison(("small",), ringmq.measure_scraping),
}
# Programs in scripts/ that print and judge their own figures, and whether each is told the cores.
SCRIPTS = {
    "failover-time": True,
    "deep-queue": True,
    "restart-time": False,
    "rebalance-pause": True,
    "rocketmq-outage": True,
    "cluster-scale": True,
    "timer-scale": False,
    "cleaner-soak": False,
}
# Workloads that ringmq-bench runs on a node of its own, with their flags.
LONE_WORKLOADS = {"idle-groups": ["--memory=2GiB", "--connections=256"], "query": []}
NAMES = (*COMPARISONS, *LONE_WORKLOADS, *SCRIPTS)
