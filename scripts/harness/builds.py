"""The programs that `scripts/compare` needs: this build, an earlier one, clients and peers."""

import argparse
import shutil
import tempfile
from pathlib import Path

from . import rabbitmq
from .bench import STOCK_CLIENT, TARGET, call, output, say
from .kafka import PEER
from .node import fail

FREE_BYTES_NEEDED = 15 * 10**9


def prepare(options: argparse.Namespace) -> None:
    if not options.no_build:
        call("cargo", "build", "--release")
    for program in ("ringmq", "ringmq-bench"):
        if not (options.bin / program).exists():
            fail(f"{options.bin} holds no {program}; build it first")
    options.scratch.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(options.scratch).free < FREE_BYTES_NEEDED:
        fail(f"{options.scratch} needs {FREE_BYTES_NEEDED // 10**9} GB free; see --scratch")


def fetch_programs(options: argparse.Namespace) -> None:
    """Those of one section, while there is still a network."""
    needs_client = options.stress or "tail" in options.workloads
    if needs_client and not (options.no_build and STOCK_CLIENT.exists()):
        call("go", "build", "-C", "bench/stock-client", "-buildvcs=false", "-o", STOCK_CLIENT)
    if options.stress and options.only != "ringmq":
        output(PEER, "classpath", "kafka")
    elif options.peer and options.amqp:
        rabbitmq.install()
    elif options.peer:
        output(PEER, "classpath", options.peer.name.lower())


def earlier_build(against: str | None) -> tuple[str, Path]:
    """The label and binary of the build to compare with, built once for each commit."""
    if against and Path(against).is_file():
        return "previous", Path(against).resolve()
    revision = against or ("HEAD" if output("git", "status", "--porcelain") else "HEAD~1")
    commit = output(
        "git", "rev-parse", "--verify", "--short=12", "--end-of-options", f"{revision}^{{commit}}"
    )
    builds = TARGET / "compare" / "builds"
    binary = builds / f"ringmq-{commit}"
    if not binary.exists():
        say(f"building {commit}")
        builds.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as source:
            export = f"{source}/export.tar"
            call("git", "archive", "--output", export, commit)
            # New times, or Cargo would take another commit's output for fresh.
            call("tar", "--extract", "--touch", "--file", export, "--directory", source)
            build = ["cargo", "build", "--release", "--bin=ringmq"]
            call(*build, f"--manifest-path={source}/Cargo.toml", "--target-dir", builds / "target")
        shutil.copy(builds / "target/release/ringmq", builds / "partial")
        (builds / "partial").rename(binary)
    return commit, binary
