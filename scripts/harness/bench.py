"""Runs ringmq-bench and other programs for `scripts/compare`."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
STOCK_CLIENT = TARGET / "stock-client"

Command = Sequence[str | Path]
# A note that begins so fails its section, once the report is written.
FAILED = "FAILED"
# What `--cluster` changes in each workload. Every byte is stored three times.
CLUSTER_FLAGS = {
    "small": ["--replicas=3", "--max-bytes=2GB"],
    "bulk": ["--replicas=3", "--max-bytes=2GB"],
    "tail": ["--replicas=3", "--rate=2000"],
}


def say(text: str) -> None:
    print(f"compare: {text}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def running(command: Command, stdout: int | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command in a process group of its own, none of which outlives the block."""
    process = subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=stdout, start_new_session=True
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def call(*command: str | Path, stdout: int | None = None) -> None:
    with running(command, stdout) as process:
        if process.wait() != 0:
            sys.exit(f"compare: this failed: {' '.join(map(str, command))}")


def output(*command: str | Path) -> str:
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"compare: this failed: {' '.join(map(str, command))}")
    return result.stdout.strip()


def broker_flags(addresses: Sequence[str], pids: Sequence[int]) -> Command:
    return [f"--broker={addresses[0]}", f"--pid={','.join(map(str, pids))}"]


def in_turns(labels: Sequence[str], repeats: int) -> Iterator[str]:
    """Forwards and then backwards, so that a drift of the machine favours none."""
    return (label for repeat in range(repeats) for label in labels[:: -1 if repeat % 2 else 1])


@dataclass
class Harness:
    """Runs ringmq-bench and gathers its results in one file."""

    options: argparse.Namespace
    scratch: Path

    @property
    def results(self) -> Path:
        return self.scratch / "results.json"

    def runs(self) -> list[dict[str, Any]]:
        lines = self.results.read_text().splitlines() if self.results.exists() else []
        return list(map(json.loads, lines))

    @property
    def certificate(self) -> Path:
        """For --tls: one file with a key and its certificate, which every broker gets."""
        return self.scratch / "tls.pem"

    def make_certificate(self) -> None:
        request = ["openssl", "req", "-x509", "-nodes", "-days=30", "-subj=/CN=compare"]
        request += ["-addext=subjectAltName=IP:127.0.0.1", "-addext=basicConstraints=CA:FALSE"]
        key = output("openssl", "genpkey", "-algorithm=EC", "-pkeyopt=ec_paramgen_curve:P-256")
        self.certificate.write_text(f"{key}\n")
        self.certificate.write_text(f"{key}\n{output(*request, '-key', self.certificate)}\n")

    def on_broker_core(self, *command: str | Path) -> Command:
        return ["taskset", "-c", str(self.options.broker_core), *command]

    def bench(
        self,
        label: str | None,
        workload: str,
        broker: Command,
        *flags: str | Path,
        seconds: float = 0,
        warms_up: bool = True,
    ) -> None:
        """Run a workload. Without a label it is preparation, and its result is dropped."""
        command: list[str | Path] = [
            "taskset",
            "-c",
            str(self.options.load_core),
            self.options.bin / "ringmq-bench",
        ]
        command += [
            "--workload",
            workload,
            "--json",
            "--duration",
            str(seconds or self.options.duration),
        ]
        command += ["--warmup", str(self.options.warmup if label and warms_up else 0), *flags]
        if self.options.cluster:
            command += CLUSTER_FLAGS[workload]
        if self.options.tls:
            command += ["--tls-ca", self.certificate]
        if workload == "tail":
            command += ["--client", STOCK_CLIENT]
        if label is None:
            call(*command, *broker, stdout=subprocess.DEVNULL)
            return
        say(f"{workload} on {label}")
        with self.results.open("ab") as results:
            call(*command, "--label", label, *broker, stdout=results.fileno())

    def fill_backlog(self, broker: Command) -> None:
        say(f"writing a backlog of {self.options.backlog}")
        self.bench(
            None,
            "bulk",
            broker,
            "--topic=backlog",
            "--max-bytes",
            self.options.backlog,
            seconds=600,
        )

    def write_back(self) -> None:
        call("sync", "--file-system", self.scratch)

    @contextlib.contextmanager
    def data_directory(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            self.write_back()
            yield Path(name)
