"""`scripts/compare --stress`: the cases in which brokers that sync have lost to Kafka.

Each case is a workload of ringmq-bench. It runs on Kafka and then on RingMQ, as the disk's speed
drifts. One warm Kafka serves all cases, and idles during RingMQ's runs.
"""

import contextlib
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from . import image, kafka
from .bench import FAILED, Command, Harness, broker_flags, call, output, say
from .node import Node, fail
from .wire import Connection

Result = dict[str, Any]

# The figures in which each case should be no worse than Kafka. Thousands of partitions keep Kafka
# a little busy for good, so sparse-backlog is last.
GOALS = {
    "connections-1000": ["throughput"],
    "connections-10000": ["throughput"],
    "hot-partition": ["throughput"],
    "wrong-shard": ["throughput"],
    "lz4": ["throughput"],
    "zstd": ["throughput"],
    "snappy": ["throughput"],
    "gzip": ["throughput"],
    "ten-groups": ["throughput"],
    "drain": ["bandwidth", "p99"],
    "retention": ["throughput", "p99"],
    "sparse-backlog": ["time"],
    "settled-backlog": ["time"],
}
# sparse-backlog measures settled-backlog too.
CASES = tuple(case for case in GOALS if case != "settled-backlog")
# Both brokers would otherwise look at retention every five minutes.
RETENTION_CHECK = "log.retention.check.interval.ms=1000"
# Kafka's path for each case is warmed for this share of --jvm-warmup.
CASE_WARMUP_SHARE = 1 / 20
# For runs that their size ends.
UNTIMED_SECONDS = 600
DRAIN_SHARE_OF_PEAK = 0.7
DRAIN_BYTES = 3 * 10**9
FAN_OUT_BYTES = 700 * 10**6
SPARSE_PARTITIONS = 4000
SORTING = "log.cleaner.sort.enable"
# The cleaner begins to sort 5 s after the load has eased.
SETTLED_SECONDS = 8
IMAGE_BYTES = 16 << 30
# How full the image is when retention begins. RingMQ holds producers back at 85%.
FULLNESS = 0.8
RETAINED_BYTES = 10**9
RETENTION_PARTITIONS = 16


@dataclass
class Broker:
    """One that is ready for a run."""

    address: str
    pid: int
    data: Path
    node: Node | None = None

    def flags(self) -> Command:
        # Kafka's disk would fill with the runs' topics. RingMQ's directory goes as a whole.
        return [*broker_flags([self.address], [self.pid]), *(["--keep"] if self.node else [])]


@dataclass
class Side:
    """RingMQ, or with a `peer` Kafka."""

    label: str
    harness: Harness
    notes: list[str]
    # Holds Kafka, and what has to last as long.
    lasting: ExitStack
    peer: kafka.Kafka | None = None
    # Those at which producers ran during drain, by label. Both sides share it.
    drain_rates: dict[str, int] = field(default_factory=dict)

    @property
    def repeats(self) -> range:
        return range(self.harness.options.repeats)

    @contextlib.contextmanager
    def broker(self, data: Path | None = None, *settings: str) -> Iterator[Broker]:
        """The one Kafka, or a new RingMQ process on `data` or on a new directory."""
        harness, options = self.harness, self.harness.options
        if self.peer:
            self.peer.await_quiet()
            harness.write_back()
            yield Broker(self.peer.addresses()[0], self.peer.pids()[0], self.peer_log())
            return
        flags = ["--memory=1GiB", f"--cores={options.broker_core}"]
        flags += [f"--set={setting}" for setting in (*settings, *options.set)]
        with (
            harness.data_directory() as new,
            closing(
                Node(options.bin, data or new, *flags, wrapper=harness.on_broker_core())
            ) as node,
        ):
            yield Broker(node.address, node.process.pid, data or new, node)

    def peer_log(self) -> Path:
        assert self.peer is not None
        return self.peer.directory / "1" / "log"

    def warm(self, workload: str, *flags: str) -> None:
        seconds = self.harness.options.jvm_warmup * CASE_WARMUP_SHARE
        if self.peer and seconds:
            with self.broker() as broker:
                self.harness.bench(None, workload, broker.flags(), *flags, seconds=seconds)

    def run(
        self,
        workload: str,
        broker: Command,
        *flags: str | Path,
        counts: bool = True,
        seconds: float = 0,
        is_sized: bool = False,
    ) -> Result:
        """A run that does not count stays out of the report. One that is sized has no warm-up."""
        harness = self.harness
        seconds = UNTIMED_SECONDS if is_sized else seconds
        with ExitStack() as stack:
            if not counts:
                harness = replace(harness, scratch=stack.enter_context(harness.data_directory()))
            harness.bench(
                self.label, workload, broker, *flags, seconds=seconds, warms_up=not is_sized
            )
            result = harness.runs()[-1]
        say(f"  {describe(result)}")
        return result


def per_second(result: Result, what: str) -> float:
    return float(result[what] / result["seconds"])


def p99_ms(result: Result) -> float:
    return float(result["latencies"][0]["p99_us"] / 1000)


def describe(result: Result) -> str:
    rates = f"{per_second(result, 'records'):,.0f}/s, {per_second(result, 'bytes') / 1e6:,.0f} MB/s"
    parts = [f"{rates} for {result['seconds']:.3g} s", f"p99 {p99_ms(result):,.1f} ms"]
    for who in ("broker", "generator"):
        if cpu := result[f"{who}_cpu_seconds"]:
            parts.append(f"{who} {cpu / result['seconds']:.0%} busy")
    return " ".join([f"{', '.join(parts)}.", *result["notes"]])


def timed(side: Side, case: str) -> None:
    side.warm(case)
    for _ in side.repeats:
        with side.broker() as broker:
            side.run(case, broker.flags())


def compressed(side: Side, case: str) -> None:
    """Inflating is steady work, so half the time will do."""
    # The limit counts values before compression.
    limit = "--max-bytes=100GB"
    side.warm(case, limit)
    for _ in side.repeats:
        with side.broker() as broker:
            side.run(case, broker.flags(), limit, seconds=side.harness.options.duration / 2)


def ten_groups(side: Side, case: str) -> None:
    """The clock stops when the last group has the last record."""
    side.warm(case, f"--max-bytes={FAN_OUT_BYTES}")
    for _ in side.repeats:
        with side.broker() as broker:
            side.run(case, broker.flags(), f"--max-bytes={FAN_OUT_BYTES}", is_sized=True)


def wrong_shard(side: Side, case: str) -> None:
    """Connections and partitions both go to the shards in turn, so `--pin` 0 or 1 crosses them all."""
    if side.peer:
        timed(side, case)
        return

    def crossings(pin: int, *, counts: bool) -> int:
        with side.broker(None, "shards=2") as broker:
            assert broker.node is not None
            size = [] if counts else ["--max-bytes=20MB"]
            flags = [f"--pin={pin}", *size]
            side.run(case, broker.flags(), *flags, counts=counts, is_sized=not counts)
            return sum(int(it["messages_to_shards"]) for it in broker.node.call("GET", "shards"))

    fewer, more = sorted((crossings(pin, counts=False), pin) for pin in (0, 1))
    if more[0] < 2 * fewer[0]:
        fail("neither --pin puts the connections on the wrong shard")
    side.notes.append(
        f"wrong-shard: RingMQ has two shards on its one core. In a trial they sent each other"
        f" {more[0]:,} messages, and {fewer[0]:,} with each connection on its partition's shard."
    )
    for _ in side.repeats:
        crossings(more[1], counts=True)


def drain(side: Side, case: str) -> None:
    """Writing the backlog gives the producers' peak."""
    flags = ["--topic=drain", f"--max-bytes={DRAIN_BYTES}"]
    side.warm("bulk", "--consumers=1")
    with side.harness.data_directory() as data:

        def drain_at(rate: int, *, counts: bool) -> Result:
            with side.broker(data) as broker:
                own = [f"--rate={rate}", f"--drop-caches={broker.data}"]
                return side.run(case, broker.flags(), *flags, *own, counts=counts)

        with side.broker(data) as broker:
            keep = ["--keep"] if side.peer else []
            filled = side.run("bulk", broker.flags(), *flags, *keep, counts=False, is_sized=True)
        peak = per_second(filled, "records")
        rate = side.drain_rates[side.label] = round(peak * DRAIN_SHARE_OF_PEAK)
        side.notes.append(
            f"drain: the producers of {side.label} were given {rate:,} records a second,"
            f" {DRAIN_SHARE_OF_PEAK:.0%} of their peak of {peak:,.0f}."
        )
        for _ in side.repeats:
            drain_at(rate, counts=True)
        if side.peer:
            with closing(Connection(broker.address)) as connection:
                connection.delete_topic("drain")
        elif (theirs := side.drain_rates.get("Kafka", rate)) < rate:
            alike = [drain_at(theirs, counts=False) for _ in side.repeats]
            bandwidth = statistics.median(per_second(each, "bytes") for each in alike)
            side.notes.append(
                f"drain: at Kafka's rate RingMQ drained {bandwidth / 1e6:,.0f} MB/s, with a p99 of"
                f" {statistics.median(map(p99_ms, alike)):,.1f} ms at the tail."
            )


def await_settled(node: Node) -> float:
    """Waits until the cleaner has stopped writing, and returns when it last did."""
    began = changed = time.monotonic()
    written = 0
    while (now := time.monotonic()) - changed < SETTLED_SECONDS:
        if now - began > UNTIMED_SECONDS:
            fail("the cleaner does not come to rest")
        time.sleep(0.5)
        if (latest := node.cleaner_bytes_written()) != written:
            written, changed = latest, now
    return changed - began


def sparse_backlog(side: Side, case: str) -> None:
    """A read takes milliseconds, so there are more of them, each of another partition."""
    reads, topic = 3 * len(side.repeats), ["--topic=sparse", "--keep"]
    can_sort = SORTING in output(side.harness.options.bin / "ringmq", "settings")
    unsorted = [f"{SORTING}=false"] if can_sort else []
    with side.harness.data_directory() as data:

        def read_each(workload: str) -> None:
            for partition in (turn * SPARSE_PARTITIONS // reads for turn in range(reads)):
                with side.broker(data, *unsorted) as broker:
                    files = broker.data / f"sparse-{partition}" if side.peer else broker.data
                    flags = [*topic, f"--read-partition={partition}", f"--drop-caches={files}"]
                    side.run(workload, [f"--broker={broker.address}"], *flags)

        with side.broker(data, *unsorted) as broker:
            side.run(case, [f"--broker={broker.address}"], *topic, counts=False)
        read_each(case)
        with side.broker(data) as broker:
            if broker.node and can_sort:
                took = await_settled(broker.node)
                side.notes.append(
                    f"sparse-backlog is the log as it was written ({SORTING}=false). settled-backlog"
                    f" is the same once RingMQ's cleaner has sorted it, which took {took:.0f} s."
                )
        read_each("settled-backlog")


def fill_for_retention(disk: Path) -> None:
    """So that the disk has its `FULLNESS` once a new topic holds all that it retains."""
    ballast = disk / "ballast"
    ballast.unlink(missing_ok=True)
    call("sync", "--file-system", disk)
    usage = shutil.disk_usage(disk)
    size = round(usage.free - usage.total * (1 - FULLNESS)) - RETAINED_BYTES
    if size <= 0:
        fail("earlier runs have filled the image; lower --repeats")
    with ballast.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, size)
    call("sync", "--file-system", disk)


def retention(side: Side, case: str) -> None:
    """Each run writes three times what its topic retains."""
    if os.geteuid() != 0:
        fail("mounting an image needs root")
    written = 3 * RETAINED_BYTES
    side.warm("bulk")
    with ExitStack() as own:
        # Kafka would lose its whole log directory with a partition's files.
        mounts = side.lasting if side.peer else own
        scratch = mounts.enter_context(side.harness.data_directory())
        disk = mounts.enter_context(image.mounted_image(scratch, IMAGE_BYTES))
        image.bypass_page_cache(disk)
        for repeat in side.repeats:
            topic = f"retention{repeat}"
            data = disk / topic
            data.mkdir()
            if side.peer:
                # The warm Kafka finds its new partitions' directories there already.
                for name in (f"{topic}-{index}" for index in range(RETENTION_PARTITIONS)):
                    (data / name).mkdir()
                    mounts.enter_context(image.mounted(data / name, side.peer_log() / name, "-B"))
            with side.broker(data, RETENTION_CHECK) as broker:
                fill_for_retention(disk)
                free = shutil.disk_usage(disk).free
                flags = [f"--topic={topic}", f"--max-bytes={written}"]
                side.run(case, broker.flags(), *flags, *(["--keep"] if side.peer else []))
                usage = shutil.disk_usage(disk)
            say(f"  the disk is {1 - usage.free / usage.total:.0%} full")
            if not RETAINED_BYTES / 2 < free - usage.free < written:
                fail("the image was not written to, or no space came back during the run")
            if not side.peer:
                shutil.rmtree(data)


SPECIAL: dict[str, Callable[[Side, str], None]] = {
    "wrong-shard": wrong_shard,
    **dict.fromkeys(("lz4", "zstd", "snappy", "gzip"), compressed),
    "ten-groups": ten_groups,
    "drain": drain,
    "retention": retention,
    "sparse-backlog": sparse_backlog,
}


@contextlib.contextmanager
def noting_failure(what: str, notes: list[str]) -> Iterator[None]:
    """A failure ends only the block. A signal, whose exit has a number, ends everything."""
    try:
        yield
    except (SystemExit, Exception) as error:
        if isinstance(error, SystemExit) and not isinstance(error.code, str):
            raise
        notes.append(f"{FAILED}: {what}: {type(error).__name__}: {error}")
        say(notes[-1])


def start_kafka(ours: Side) -> Side:
    harness = ours.harness
    peer = ours.lasting.enter_context(kafka.started(harness, ["127.0.0.1"], RETENTION_CHECK))
    if seconds := harness.options.jvm_warmup:
        say(f"warming Kafka for {seconds:g} s")
        harness.bench(None, "small", broker_flags(peer.addresses(), peer.pids()), seconds=seconds)
    return replace(ours, label="Kafka", peer=peer)


def verdicts(harness: Harness) -> list[str]:
    """A case has its goals only if both sides have a result."""
    done = {(result["workload"], result["label"]) for result in harness.runs()}
    both = [case for case in GOALS if {(case, "RingMQ"), (case, "Kafka")} <= done]
    goals = [f"--goal={case}.{figure}=1" for case in both for figure in GOALS[case]]
    return ["--baseline=Kafka", *goals] if goals else []


def measure(harness: Harness) -> list[str]:
    """Returns flags for `ringmq-bench report`."""
    options, began = harness.options, time.monotonic()
    cases = [case for case in CASES if case in options.workloads]
    notes: list[str] = []
    if "retention" in cases and os.geteuid() == 0:
        image.enter_private_mounts()
    with ExitStack() as stack:
        ours = Side("RingMQ", harness, notes, stack)
        sides = [] if options.only == "kafka" else [ours]
        if options.only != "ringmq":
            with noting_failure("starting Kafka", notes):
                sides.insert(0, start_kafka(ours))
        for case in cases:
            for side in sides:
                with noting_failure(f"{case} on {side.label}", notes):
                    SPECIAL.get(case, timed)(side, case)
                if side.peer:
                    with noting_failure(f"Kafka after {case}", notes):
                        side.peer.await_quiet()
            say(f"{case} is done, {time.monotonic() - began:.0f} s after the start")
    return [*verdicts(harness), *(f"--note={note}" for note in notes)]
