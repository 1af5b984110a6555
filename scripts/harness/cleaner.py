"""`scripts/compare --cleaner`: bulk and tail with the cleaner idle, and with it busy."""

import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from threading import Event

from .bench import Harness, in_turns, running, say
from .node import Node, fail

WORKLOADS = ("bulk", "tail")
MIN_RATE_RATIO = 0.7
MAX_P99_RATIO = 2
VERDICTS = (
    "--baseline=idle",
    "--check",
    f"--goal=bulk.throughput={MIN_RATE_RATIO}",
    f"--goal=tail.p99={1 / MAX_P99_RATIO}",
)
RETENTION_SECONDS = 3
DEFAULT_PACE = 64 << 20
# The backlog outlasts a run by this much copying.
SPARE_SECONDS = 5
SAMPLE_SECONDS = 0.25
# A cleaner that writes nothing for this long is not busy.
MAX_PAUSE_SECONDS = 1
PATIENCE_SECONDS = 60


@dataclass
class Sample:
    time: float
    written: int
    segments: set[str]


@dataclass
class Run:
    """A workload's figures, and what the cleaner did meanwhile."""

    workload: str
    label: str
    produced_per_second: float
    p99_us: float
    written_per_second: float
    retired: int


def sample(node: Node) -> Sample:
    # A segment's index goes when it is retired, while its own file may wait to be reused.
    segments = {str(path) for path in node.data.rglob("*.index")}
    return Sample(time.monotonic(), node.cleaner_bytes_written(), segments)


def sample_until(done: Event, node: Node) -> list[Sample]:
    samples = [sample(node)]
    while not done.wait(SAMPLE_SECONDS):
        samples.append(sample(node))
    return samples


def longest_pause(samples: list[Sample]) -> float:
    first_seen: dict[int, float] = {}
    return max(each.time - first_seen.setdefault(each.written, each.time) for each in samples)


def give_work(harness: Harness, node: Node) -> None:
    """Leave segments that are about a third live, and wait until the cleaner copies them."""
    options = harness.options
    kept_bytes = round(DEFAULT_PACE * (options.warmup + options.duration + SPARE_SECONDS))
    for topic in ("kept", "deleted"):
        node.create_load_topic(topic, None)
    broker = [f"--broker={node.address}"]
    filler = [options.bin / "ringmq-bench", *broker, "--workload=bulk", "--topic=deleted"]
    filler += ["--connections=2", "--duration=1h", f"--max-bytes={3 * kept_bytes}"]
    with running(filler, subprocess.DEVNULL):
        flags = ["--topic=kept", "--connections=1", f"--max-bytes={kept_bytes}"]
        harness.bench(None, "bulk", broker, *flags, seconds=600)
    node.call("DELETE", "topics/deleted")
    # Nearly empty segments go at once; the others only when they have settled.
    deadline = time.monotonic() + PATIENCE_SECONDS
    while node.cleaner_bytes_written() < DEFAULT_PACE // 2:
        if time.monotonic() > deadline:
            fail("the cleaner did not begin to copy")
        time.sleep(SAMPLE_SECONDS)


def measure_once(harness: Harness, workload: str, label: str) -> Run:
    options, is_busy = harness.options, label == "busy"
    flags = ["--memory=1GiB", f"--cores={options.broker_core}"]
    flags += [f"--set={setting}" for setting in options.set]
    with (
        harness.data_directory() as data,
        closing(Node(options.bin, data, *flags, wrapper=harness.on_broker_core())) as node,
        ThreadPoolExecutor() as pool,
    ):
        node.create_load_topic("measured", RETENTION_SECONDS if is_busy else None)
        if is_busy:
            give_work(harness, node)
        done = Event()
        sampling = pool.submit(sample_until, done, node)
        try:
            broker = [f"--broker={node.address}", f"--pid={node.process.pid}"]
            harness.bench(label, workload, broker, "--topic=measured")
        finally:
            done.set()
        samples = sampling.result()
    result = harness.runs()[-1]
    measured = [each for each in samples if each.time >= samples[0].time + options.warmup]
    if len(measured) < 2:
        fail("the run was too short to watch the cleaner")
    first, last, pause = measured[0], measured[-1], longest_pause(measured)
    run = Run(
        workload,
        label,
        produced_per_second=result["bytes"] / result["seconds"],
        p99_us=result["latencies"][0]["p99_us"],
        written_per_second=(last.written - first.written) / (last.time - first.time),
        retired=len(set().union(*(each.segments for each in measured)) - last.segments),
    )
    if is_busy:
        say(
            f"the cleaner wrote {run.written_per_second / 1e6:.0f} MB/s"
            f" and retired {run.retired} segments"
        )
        if pause >= MAX_PAUSE_SECONDS or run.retired == 0:
            fail(f"the cleaner was not busy throughout; its longest pause was {pause:.1f} s")
    elif last.written:
        fail("the cleaner was not idle")
    return run


def summarise(workload: str, runs: list[Run]) -> str:
    idle, busy = ([run for run in runs if run.label == label] for label in ("idle", "busy"))
    rates = [statistics.median(run.produced_per_second for run in side) for side in (idle, busy)]
    p99s = [statistics.median(run.p99_us for run in side) for side in (idle, busy)]
    written = statistics.median(run.written_per_second for run in busy)
    verdict = (
        f"keeps {rates[1] / rates[0]:.0%} of its rate (goal: at least {MIN_RATE_RATIO:.0%})"
        if workload == "bulk"
        else f"has {p99s[1] / p99s[0]:.2f} times its p99 (goal: at most {MAX_P99_RATIO})"
    )
    return (
        f"With the cleaner busy, {workload} {verdict}. The cleaner wrote {written / 1e6:.0f} MB/s,"
        f" or {written / rates[1]:.2f} bytes for each byte produced, and retired"
        f" {statistics.median(run.retired for run in busy):g} segments a run."
    )


def measure(harness: Harness) -> list[str]:
    """Idle and busy take turns. Returns the goals, and a note on each workload."""
    turns = list(in_turns(("idle", "busy"), harness.options.repeats))
    notes = [
        summarise(workload, [measure_once(harness, workload, label) for label in turns])
        for workload in harness.options.workloads
    ]
    return [*VERDICTS, *(f"--note={note}" for note in notes)]
