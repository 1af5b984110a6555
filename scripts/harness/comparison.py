"""Measures sections of `scripts/compare` that share a peer, and has each one's report written."""

import argparse
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Sequence

from . import builds, limits, method, rocketmq
from .bench import FAILED, Harness, say
from .options import of_section
from .sections import COMPARISONS


def peer_flags(options: argparse.Namespace) -> list[str]:
    if options.peer is None or options.only:
        return []
    goals = COMPARISONS[options.section].goals
    flags = [f"--baseline={options.peer.name}", f"--caption={method.caption(options)}"]
    return flags + [f"--goal={name}={ratio}" for name, ratio in goals.items()]


def judgeable(harness: Harness, flags: Sequence[str]) -> list[str]:
    """Leaves out of `flags` what a section that stopped early lacks the runs for."""
    labels = defaultdict(set)
    for run in harness.runs():
        if run["label"] not in limits.LABELS:
            labels[run["workload"]].add(run["label"])
    compared = {workload for workload, sides in labels.items() if len(sides) > 1}

    def is_kept(flag: str) -> bool:
        name, _, value = flag.partition("=")
        if name == "--goal":
            return value.partition(".")[0] in compared
        return name != "--check" and (name != "--baseline" or bool(compared))

    return list(filter(is_kept, flags))


def report(harness: Harness, flags: Sequence[str]) -> bool:
    options = harness.options
    if not harness.runs():
        return False
    # The report replaces this copy, which outlasts a failure to write one.
    options.out.mkdir(parents=True, exist_ok=True)
    shutil.copy(harness.results, options.out)
    probes = {run["label"] for run in harness.runs()} & set(limits.LABELS)
    command = [options.bin / "ringmq-bench", "report", harness.results, "--out", options.out]
    command += [f"--note={note}" for note in method.notes(options, probes)]
    command += [f"--limit={label}" for label in probes]
    print(f"## {options.section}\n", flush=True)
    status = subprocess.run([*command, *flags], check=False).returncode
    print(flush=True)
    return status == 0 and not any(flag.startswith(f"--note={FAILED}") for flag in flags)


def run(options: argparse.Namespace) -> bool:
    harnesses = [Harness(of_section(options, it), options.scratch / it) for it in options.inside]
    peer = harnesses[0].options.peer
    if not rocketmq.is_in_private_network():
        for harness in harnesses:
            builds.fetch_programs(harness.options)
    if peer and peer.needs_private_network:
        rocketmq.enter_private_network()
    for harness in harnesses:
        harness.scratch.mkdir()
        if harness.options.tls:
            harness.make_certificate()
    flags = [peer_flags(harness.options) for harness in harnesses]
    try:
        # One side after the other, so that neither takes the other's core or disk.
        for harness, own in zip(harnesses, flags, strict=True):
            if not (peer and options.only == "kafka"):
                own += COMPARISONS[harness.options.section].measure(harness)
        if peer:
            peer.measure(harnesses)
    except BaseException:
        for harness, own in zip(harnesses, flags, strict=True):
            say(f"{harness.options.section} stopped early, after {len(harness.runs())} runs")
            report(harness, judgeable(harness, own))
        raise
    passed = [report(harness, own) for harness, own in zip(harnesses, flags, strict=True)]
    return all(passed)
