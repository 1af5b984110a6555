"""Real Celery workers, with results over `rpc://`. They use the last URL, and callers the first."""

import contextlib
import functools
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

from celery_app import make_app
from scenarios import PATIENCE_SECONDS, play, same, urls, wait_for

WORKERS = contextlib.ExitStack()
PROCESSES = 2
# Celery asks for four messages for each process.
PREFETCH = 4 * PROCESSES


@functools.cache
def app_with_worker(queue_type):
    queue = f"celery-{uuid.uuid4().hex[:8]}"
    command = [sys.executable, "-m", "celery", "--app=celery_app", "--quiet", "worker", "--events"]
    command += [f"--concurrency={PROCESSES}", f"--hostname={queue}@trial", "--without-mingle"]
    environment = os.environ | {"TRIAL": f"{urls()[-1]} {queue} {queue_type}", "C_FORCE_ROOT": "1"}
    worker = WORKERS.enter_context(
        subprocess.Popen(command, cwd=Path(__file__).parent, env=environment, stdout=sys.stderr)
    )
    WORKERS.callback(worker.terminate)
    app = WORKERS.enter_context(make_app(urls()[0], queue, queue_type))
    # Its answer shows that the worker is up.
    same(result(app.tasks["add"].delay(0, 0)), 0)
    return app


def result(call, seconds=PATIENCE_SECONDS):
    return call.get(timeout=seconds, propagate=False)


def results(app):
    add = app.tasks["add"]
    calls = [add.delay(number, number) for number in range(50)]
    same([result(call) for call in calls], list(range(0, 100, 2)))
    same(type(result(add.delay(1, "one"))), TypeError)
    same(result((add.s(1, 2) | add.s(3) | add.s(4)).delay()), 10)


def retries(app):
    same(result(app.tasks["stubborn"].delay()), 2)


def delays(app):
    now, began = app.tasks["now"], time.time()
    late, soon = now.apply_async(countdown=3), now.delay()
    assert result(soon) < result(late), "a delayed task held up another"
    assert result(late) >= began + 3, "a delayed task ran early"


def control(app):
    """Broadcasts go through a fanout exchange, and events through a topic exchange."""
    worker = f"{app.conf.task_default_queue}@trial"
    same(wait_for("a pong", lambda: app.control.ping([worker])), [{worker: {"ok": "pong"}}])
    successes = []
    with app.connection() as connection:
        receiver = app.events.Receiver(connection, {"task-succeeded": successes.append})
        receiver.on_consume_ready = lambda *_, **__: app.tasks["add"].delay(20, 22)
        for _ in receiver.itercapture(timeout=PATIENCE_SECONDS):
            if any(event["result"] == "42" for event in successes):
                break


def quorum_delays(_):
    app = app_with_worker("quorum")
    late = app.tasks["now"].apply_async(countdown=3)
    began = time.time()
    same(result(app.tasks["add"].delay(1, 2)), 3)
    assert result(late) >= began + 2, "a delayed task ran early"


def many_delays(app):
    """A worker holds delayed tasks unacknowledged, and raises its prefetch for each."""
    for _ in range(2 * PREFETCH):
        app.tasks["now"].apply_async(countdown=3600)
    same(result(app.tasks["add"].delay(1, 2), PATIENCE_SECONDS / 2), 3)


if __name__ == "__main__":
    with WORKERS:
        status = play(
            [results, retries, delays, control, quorum_delays, many_delays],
            lambda _: contextlib.nullcontext(app_with_worker("classic")),
        )
    sys.exit(status)
