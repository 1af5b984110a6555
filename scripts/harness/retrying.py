"""A producer that follows leaders through faults, and times each record across its retries."""

import contextlib
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from threading import Event, Lock

from .node import PATIENCE_SECONDS, fail
from .wire import RETRIABLE, Answer, Connection, Partition, batch_of, succeeded

RECORD_BYTES = 1024
RECORD_SECONDS = 0.1
RETRY_SECONDS = 0.05
IDLE_SECONDS = 0.005


@dataclass
class Slot:
    """A partition, and the one record that it is waiting to have acknowledged."""

    leader: str | None
    epoch: int
    due: float
    next_try: float
    is_in_flight: bool = False
    last_offset: int = -1


@dataclass
class Tally:
    acknowledged: int = 0
    longest_wait: float = 0
    retries: Counter[str] = field(default_factory=Counter)


class RetryingProducer:
    """A thread for each node, so that a silent one holds up only the partitions sent to it."""

    def __init__(self, topic: str, partitions: dict[int, Partition]) -> None:
        now = time.monotonic()
        self.topic, self.batch = topic, batch_of(random.randbytes(RECORD_BYTES))
        self.slots = {
            index: Slot(each.leader, each.epoch, now, now) for index, each in partitions.items()
        }
        self.tally = Tally()
        self.wants_metadata, self.next_refresh = True, now
        self.lock, self.stopped = Lock(), Event()
        self.threads: list[Future[None]] = []

    @contextlib.contextmanager
    def running(self, addresses: Sequence[str]) -> Iterator[None]:
        with ThreadPoolExecutor(len(addresses)) as pool:
            self.threads = [pool.submit(self.serve, address) for address in addresses]
            try:
                yield
            finally:
                self.stopped.set()
        for thread in self.threads:
            thread.result()

    def take_tally(self) -> Tally:
        """What happened since the last call, once each partition has taken a new record."""
        # Until then, a record could be due that follows an answer already on its way.
        began = time.monotonic() + 2 * RECORD_SECONDS
        while waiting := sum(slot.due <= began for slot in self.slots.values()):
            for thread in filter(Future.done, self.threads):
                thread.result()
            if time.monotonic() > began + PATIENCE_SECONDS:
                fail(f"{waiting} partitions take no records; retries: {dict(self.tally.retries)}")
            time.sleep(RETRY_SECONDS)
        with self.lock:
            tally, self.tally = self.tally, Tally()
        return tally

    def serve(self, address: str) -> None:
        while not self.stopped.is_set():
            sent: list[int] = []
            try:
                with closing(Connection(address)) as connection:
                    while not self.stopped.is_set():
                        self.refresh(connection)
                        if sent := self.take_due(address):
                            self.settle(connection.produce(self.topic, sent, self.batch))
                            sent = []
                        else:
                            time.sleep(IDLE_SECONDS)
            except OSError:
                unsent = self.take_due(address)
                with self.lock:
                    for index in sent + unsent:
                        self.retry(self.slots[index], "no connection")
                time.sleep(RETRY_SECONDS)

    def refresh(self, connection: Connection) -> None:
        with self.lock:
            now = time.monotonic()
            if not self.wants_metadata or now < self.next_refresh:
                return
            self.wants_metadata, self.next_refresh = False, now + RETRY_SECONDS
        partitions = connection.metadata(self.topic)
        with self.lock:
            for index, partition in partitions.items():
                slot = self.slots[index]
                # As in stock clients, an older epoch is news from a node that is behind.
                if partition.leader and partition.epoch >= slot.epoch:
                    slot.leader, slot.epoch = partition.leader, partition.epoch
            self.wants_metadata |= any(slot.leader is None for slot in self.slots.values())

    def take_due(self, address: str) -> list[int]:
        with self.lock:
            now = time.monotonic()
            due = [
                index
                for index, slot in self.slots.items()
                if slot.next_try <= now and slot.leader == address and not slot.is_in_flight
            ]
            for index in due:
                self.slots[index].is_in_flight = True
        return due

    def settle(self, answers: list[Answer]) -> None:
        with self.lock:
            now = time.monotonic()
            for index, error, offset in answers:
                slot = self.slots[index]
                if not succeeded(error, f"a produce to partition {index}"):
                    self.retry(slot, RETRIABLE[error])
                    continue
                if offset <= slot.last_offset:
                    fail(f"partition {index} acknowledged offset {offset} after {slot.last_offset}")
                self.tally.acknowledged += 1
                self.tally.longest_wait = max(self.tally.longest_wait, now - slot.due)
                slot.due = slot.next_try = max(now, slot.due + RECORD_SECONDS)
                slot.is_in_flight, slot.last_offset = False, offset

    def retry(self, slot: Slot, reason: str) -> None:
        slot.is_in_flight, slot.next_try = False, time.monotonic() + RETRY_SECONDS
        self.tally.retries[reason] += 1
        self.wants_metadata = True
