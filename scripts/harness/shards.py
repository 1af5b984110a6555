"""`scripts/compare --shards`: what more shards cost, and whether sends go without a copy."""

import contextlib
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .bench import Harness, broker_flags, in_turns
from .node import Node, fail

WORKLOADS = ("small", "bulk")
MIB = 1 << 20
# Of each shard in `GET /api/v1/shards`, with their headings.
COUNTS = {
    "messages_to_shards": "Messages between shards",
    "ring_entries": "Ring entries",
    "sends": "Sends",
    "disk_writes": "Disk writes",
}
IDLE_PARTITIONS = 64
IDLE_SETTLE_SECONDS, IDLE_SECONDS = 1, 2
ZERO_COPY_BACKLOG = "256MB"
SHARED_CORE_NOTE = (
    "On two cores the shards share the second with the generator, so only the CPU for each record"
    " can be compared, not the rate."
)


@dataclass(frozen=True)
class Layout:
    shards: int
    # The second is the generator's too.
    cores: int


LAYOUTS = {
    "1 shard": Layout(1, 1),
    "2 on 1 core": Layout(2, 1),
    "2 on 2 cores": Layout(2, 2),
    "16 on 2 cores": Layout(16, 2),
}


@contextlib.contextmanager
def started(harness: Harness, layout: Layout, *settings: str) -> Iterator[Node]:
    options = harness.options
    cores = ",".join(map(str, [options.broker_core, options.load_core][: layout.cores]))
    flags = ["--memory=1GiB", f"--cores={cores}"]
    flags += [f"--set={it}" for it in (f"shards={layout.shards}", *settings, *options.set)]
    with (
        harness.data_directory() as data,
        contextlib.closing(
            Node(options.bin, data, *flags, wrapper=["taskset", "-c", cores])
        ) as node,
    ):
        yield node


def counts(node: Node) -> Counter[str]:
    names = (*COUNTS, "zero_copy_sends", "zero_copy_sends_copied")
    shards = node.call("GET", "shards")
    if missing := set(names) - shards[0].keys():
        fail(f"this build of ringmq does not count {min(missing)}")
    return Counter({name: sum(shard[name] for shard in shards) for name in names})


def counts_per_request(harness: Harness, label: str, workload: str) -> list[float]:
    """The warm-up is a run of its own, so that the counts cover just what is measured."""
    with started(harness, LAYOUTS[label]) as node:
        broker = [*broker_flags([node.address], [node.process.pid]), "--topic=measured", "--keep"]
        if harness.options.warmup:
            harness.bench(None, workload, broker, seconds=harness.options.warmup)
        before = counts(node)
        harness.bench(label, workload, broker, warms_up=False)
        during = counts(node) - before
    run = harness.runs()[-1]
    return [during[name] * run["shape"]["batch"] / run["records"] for name in COUNTS]


def run_seconds(node: Node) -> float:
    """Of its living threads, and exact, as clock ticks are too coarse for an idle node."""
    files = Path(f"/proc/{node.process.pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def idle_figures(harness: Harness) -> Iterator[list[str]]:
    """All the nodes idle at once."""
    with contextlib.ExitStack() as stack:
        nodes = {label: stack.enter_context(started(harness, it)) for label, it in LAYOUTS.items()}
        for node in nodes.values():
            node.create_topic("idle", IDLE_PARTITIONS, {})
        time.sleep(IDLE_SETTLE_SECONDS)
        before = {label: run_seconds(node) for label, node in nodes.items()}
        time.sleep(IDLE_SECONDS)
        for label, node in nodes.items():
            share = (run_seconds(node) - before[label]) / IDLE_SECONDS
            yield [label, f"{share:.3%} of a core", f"{node.memory_bytes('VmRSS') / MIB:.0f} MiB"]


def zero_copy_note(harness: Harness, mode: str) -> str:
    with started(harness, LAYOUTS["1 shard"], f"zero.copy={mode}") as node:
        broker = [f"--broker={node.address}", "--keep"]
        harness.bench(None, "backlog", broker, f"--max-bytes={ZERO_COPY_BACKLOG}")
        found = counts(node)
    tried, copied = found["zero_copy_sends"], found["zero_copy_sends_copied"]
    verdict = f"{tried - copied:,} really went" if tried > copied else "none went"
    return (
        f"Reading {ZERO_COPY_BACKLOG} over loopback with zero.copy={mode}, {tried:,} sends were"
        f" made zero-copy and the kernel reported copying {copied:,}: {verdict} without a copy."
    )


def print_table(title: str, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(f"## {title}\n")
    for cells in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def measure(harness: Harness) -> Sequence[str]:
    samples = defaultdict(list)
    for workload in harness.options.workloads:
        for label in in_turns(list(LAYOUTS), harness.options.repeats):
            samples[workload, label].append(counts_per_request(harness, label, workload))
    runs, rows = harness.runs(), []
    for key, repeats in samples.items():
        peak = max(it["broker_memory_bytes"] for it in runs if (it["workload"], it["label"]) == key)
        medians = [f"{statistics.median(each):.3g}" for each in zip(*repeats, strict=True)]
        rows.append([*key, *medians, f"{peak / MIB:.0f} MiB"])
    heading = ["Workload", "Shards", *COUNTS.values(), "Peak anonymous memory"]
    print_table("shards: counts for each request", heading, rows)
    heading = ["Shards", "CPU", "Resident memory"]
    print_table(
        f"shards: idle with {IDLE_PARTITIONS} partitions", heading, [*idle_figures(harness)]
    )
    notes = [SHARED_CORE_NOTE, *(zero_copy_note(harness, mode) for mode in ("auto", "always"))]
    return [f"--note={note}" for note in notes]
