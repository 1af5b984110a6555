"""What the Python drivers share. They take `URL[,URL...] [SCENARIO...]`, by default all, and print
`ok NAME` or `FAILED NAME: WHY` for each."""

import sys
import time
import traceback

PATIENCE_SECONDS = 40


def urls():
    return sys.argv[1].split(",")


def same(found, expected):
    assert found == expected, f"expected {expected!r}, found {found!r}"


def wait_for(what, probe, pause=time.sleep):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := probe()):
        assert time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}"
        pause(0.01)
    return value


def play(scenarios, stage):
    """Calls each scenario with what the context manager `stage(NAME)` gives."""
    by_name = {scenario.__name__.replace("_", "-"): scenario for scenario in scenarios}
    has_failed = False
    for name in sys.argv[2:] or by_name:
        try:
            with stage(name) as scene:
                by_name[name](scene)
            print(f"ok {name}", flush=True)
        except Exception as failure:  # noqa: BLE001
            has_failed = True
            traceback.print_exc()
            print(f"FAILED {name}: {failure!r}", flush=True)
    return int(has_failed)
