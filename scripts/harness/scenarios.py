"""The output of a driver that prints `ok NAME` or `FAILED NAME: WHY` for each scenario."""

import subprocess

from .cluster import verdict
from .node import fail

# Each scenario that ran, with its failure.
Results = dict[str, str | None]
# Scenarios that pass only on RingMQ: what the other broker's failure must say, and why.
Differences = dict[str, tuple[str, str]]


def results(client: str, ended: "subprocess.CompletedProcess[str]") -> Results:
    found: Results = {}
    for line in ended.stdout.splitlines():
        if line.startswith("ok "):
            found[line.removeprefix("ok ")] = None
        elif line.startswith("FAILED "):
            name, _, failure = line.removeprefix("FAILED ").partition(": ")
            found[name] = failure
    if not found or (ended.returncode != 0) != any(found.values()):
        fail(f"{client} ended with status {ended.returncode}: {ended.stderr[-2000:]}")
    return found


def agrees(title: str, found: Results, differences: Differences) -> bool:
    surprises = 0
    for name, failure in sorted(found.items()):
        sign, reason = differences.get(name, (None, None))
        if sign and failure and sign in failure:
            print(f"  {name} differs: {reason}")
        elif sign or failure:
            surprises += 1
            print(f"  {name}: {failure or 'passed, though it is listed as a difference'!r}")
    passed = sum(failure is None for failure in found.values())
    return verdict(f"{title}, {passed} of {len(found)} pass", surprises == 0)
