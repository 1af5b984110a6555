"""The application of celery_scenarios.py, which its workers load too."""

import os
import time

from celery import Celery
from kombu import Exchange, Queue


def make_app(url, queue, queue_type):
    app = Celery("trial", broker=url, backend="rpc://", set_as_current=False)
    app.conf.update(task_default_queue=queue, task_acks_late=True, control_exchange=queue)
    if queue_type == "quorum":
        # With these, Celery keeps delayed tasks in the broker, in a chain of expiring queues.
        exchange, arguments = Exchange(queue, "topic"), {"x-queue-type": queue_type}
        app.conf.task_queues = [Queue(queue, exchange, queue, queue_arguments=arguments)]
        app.conf.broker_transport_options = {"confirm_publish": True}

    @app.task(name="add", shared=False)
    def add(left, right):
        return left + right

    @app.task(name="now", shared=False)
    def now():
        return time.time()

    @app.task(name="stubborn", bind=True, shared=False)
    def stubborn(task):
        if task.request.retries < 2:
            raise task.retry(countdown=0.1)
        return task.request.retries

    return app


if "TRIAL" in os.environ:
    app = make_app(*os.environ["TRIAL"].split())
