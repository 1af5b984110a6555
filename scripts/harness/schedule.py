"""Runs the sections of `scripts/compare` in turn, each as a process, so that one can fail alone."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time

from .bench import ROOT, Command, say
from .sections import COMPARISONS, LONE_WORKLOADS, NAMES, SCRIPTS


def groups(names: list[str]) -> list[list[str]]:
    """Those that share a peer run in one process."""

    def key(name: str) -> object:
        return name in COMPARISONS and COMPARISONS[name].peer or name

    return [list(group) for _, group in itertools.groupby(names, key)]


def command_of(options: argparse.Namespace, names: list[str], scratch: str) -> Command:
    name, in_scratch = names[0], f"--scratch={scratch}"
    if name in LONE_WORKLOADS:
        bench = options.bin / "ringmq-bench"
        return [bench, f"--workload={name}", in_scratch, *LONE_WORKLOADS[name]]
    if name in SCRIPTS:
        cores = [f"--broker-core={options.broker_core}", f"--load-core={options.load_core}"]
        script = ROOT / "scripts" / name
        return [script, f"--bin={options.bin}", in_scratch, *(cores if SCRIPTS[name] else [])]
    inside = f"--inside={','.join(names)}"
    return [sys.executable, *sys.argv, inside, in_scratch, f"--out={options.out}"]


def run_and_show(command: Command) -> tuple[bool, str]:
    """Whether it passed, and what it printed. If interrupted, it gets one signal and cleans up."""
    lines = []
    with subprocess.Popen(
        command,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                print(line, end="", flush=True)
                lines.append(line)
        except BaseException:
            process.terminate()
            print(process.communicate()[0], end="", flush=True)
            raise
    return process.returncode == 0, "".join(lines)


def run(options: argparse.Namespace) -> bool:
    """Keeps what each prints in NAME.md, and all of those files in all.md."""
    options.out.mkdir(parents=True, exist_ok=True)
    outcomes, all_passed = [], True
    for names in groups(options.sections):
        title, began = " and ".join(names), time.monotonic()
        say(f"section {title}")
        with tempfile.TemporaryDirectory(prefix="data-", dir=options.scratch) as scratch:
            passed, printed = run_and_show(command_of(options, names, scratch))
        outcome = f"{title} took {time.monotonic() - began:.0f} s{'' if passed else ' and FAILED'}"
        say(outcome)
        outcomes.append(outcome)
        all_passed &= passed
        body = printed if names[0] in COMPARISONS else f"## {title}\n\n```\n{printed}```\n\n"
        (options.out / f"{names[0]}.md").write_text(f"{body}{outcome}.\n\n")
        parts = (options.out / f"{name}.md" for name in NAMES)
        (options.out / "all.md").write_text("".join(it.read_text() for it in parts if it.exists()))
    if len(outcomes) > 1:
        say("; ".join(outcomes))
    say(f"the reports are in {options.out}")
    return all_passed
