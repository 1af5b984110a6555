"""The probes of the machine's limits, which take turns with RingMQ's runs on its core."""

from . import rocketmq
from .bench import CLUSTER_FLAGS, Harness, call, say
from .node import free_ports

SOCKET, DISK = LABELS = ("socket", "disk")
# The probes that bound each section's workloads.
PROBES = {
    ("node", "small"): [SOCKET],
    ("node", "bulk"): [SOCKET, DISK],
    ("node", "tail"): [SOCKET, DISK],
    ("cluster", "bulk"): [DISK],
    ("cluster", "tail"): [DISK],
    ("rocketmq", "small"): [SOCKET],
}
# A socket's rate is steady, unlike a disk's or a percentile, and needs no whole run.
SOCKET_RATE_SECONDS = 2


def probe_socket(harness: Harness, workload: str) -> None:
    """The same load, from the same client, on a server that stores nothing."""
    options, (port,) = harness.options, free_ports("127.0.0.1", 1)
    protocol = [rocketmq.PROTOCOL] if options.rocketmq else []
    server = [options.bin / "ringmq-bench", "probe", "socket", f"--port={port}", *protocol]
    server += ["--relay"] if workload == "tail" else []
    broker = [*protocol, f"--broker=127.0.0.1:{port}", "--", *harness.on_broker_core(*server)]
    seconds = options.duration if workload == "tail" else min(options.duration, SOCKET_RATE_SECONDS)
    harness.bench(SOCKET, workload, broker, "--max-bytes=1TB", "--keep", seconds=seconds)


def probe_disk(harness: Harness, workload: str) -> None:
    options = harness.options
    say(f"{workload} on {DISK}")
    command = [options.bin / "ringmq-bench", "probe", "disk", f"--workload={workload}"]
    command += [f"--label={DISK}", f"--duration={options.duration}"]
    if options.cluster:
        command += [flag for flag in CLUSTER_FLAGS[workload] if not flag.startswith("--max-bytes")]
    with harness.data_directory() as directory, harness.results.open("ab") as results:
        call(*harness.on_broker_core(*command, "--scratch", directory), stdout=results.fileno())


def probe(harness: Harness, workload: str) -> None:
    """One run of each probe that bounds the workload, unless there are to be none."""
    options = harness.options
    for label in PROBES.get((options.section, workload), []) if options.limits else []:
        (probe_socket if label == SOCKET else probe_disk)(harness, workload)
