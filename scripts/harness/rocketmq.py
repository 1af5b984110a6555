"""Real RocketMQ, in a network namespace, and its side of `scripts/compare --rocketmq`."""

import contextlib
import json
import os
import re
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from .bench import ROOT, Command, Harness, running, say
from .kafka import PEER
from .node import PATIENCE_SECONDS, cpu_seconds, fail

NAME_SERVER = "127.0.0.1:9876"
DRIVERS = ROOT / "target/tools/drivers"
PROTOCOL = "--protocol=rocketmq"
CLUSTER_INFO = 106
INSIDE = "IN_PRIVATE_NETWORK"


def is_in_private_network() -> bool:
    return INSIDE in os.environ


def enter_private_network() -> None:
    """Starts this script again with only loopback, as RocketMQ listens on every interface.

    Nothing can be downloaded after that.
    """
    if is_in_private_network():
        return
    os.environ[INSIDE] = "1"
    # Root keeps its own user namespace, and with it the right to lock memory.
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
    again = ["sh", "-c", script, "sh", sys.executable, *sys.argv]
    os.execvp("unshare", ["unshare", *user, "--net", *again])


def install(*tools: str) -> None:
    """Arguments of scripts/install-tools."""
    subprocess.run([ROOT / "scripts/install-tools", *tools], check=True)


@contextlib.contextmanager
def started(
    part: str, directory: Path, settings: Sequence[str] = (), wrapper: Command = ()
) -> Iterator[None]:
    """Runs `scripts/peer namesrv` or `scripts/peer rocketmq`, which is ready within the block."""
    with running([*wrapper, PEER, part, directory, *settings], subprocess.DEVNULL) as process:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (brokers := listed_brokers()) is None or (part == "rocketmq" and not brokers):
            if process.poll() is not None or time.monotonic() > deadline:
                fail("RocketMQ did not start")
            time.sleep(0.2)
        yield
    while listed_brokers() is not None:
        time.sleep(0.1)


def listed_brokers() -> list[str] | None:
    """The addresses that the name server knows, or None if it does not answer."""
    host, port = NAME_SERVER.split(":")
    header = json.dumps({"code": CLUSTER_INFO, "flag": 0, "opaque": 0}).encode()
    with (
        contextlib.suppress(OSError, struct.error),
        socket.create_connection((host, int(port)), PATIENCE_SECONDS) as connection,
        connection.makefile("rb") as answer,
    ):
        connection.sendall(struct.pack(">II", 4 + len(header), len(header)) + header)
        (length,) = struct.unpack(">I", answer.read(4))
        return re.findall(r"127\.0\.0\.1:\d+", answer.read(length).decode("latin-1"))
    return None


def await_idle(pid: int, broker: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        before = cpu_seconds(pid)
        time.sleep(0.5)
        if cpu_seconds(pid) - before < 0.1:
            return
    fail(f"{broker} did not become idle between runs")


def measure(harnesses: Sequence[Harness]) -> None:
    """One JVM serves every run. The figures leave out its name server."""
    (harness,) = harnesses
    options = harness.options
    with (
        harness.data_directory() as directory,
        started("rocketmq", directory, ["flushDiskType=ASYNC_FLUSH"], harness.on_broker_core()),
    ):
        pid = int((directory / "broker.pid").read_text())
        broker = [PROTOCOL, f"--broker={NAME_SERVER}", f"--pid={pid}", "--topic=small", "--keep"]
        if options.jvm_warmup:
            say(f"warming RocketMQ for {options.jvm_warmup:g} s")
            harness.bench(None, "small", broker, seconds=options.jvm_warmup)
        for _ in range(options.repeats):
            await_idle(pid, "RocketMQ")
            harness.write_back()
            harness.bench("RocketMQ", "small", broker)
