"""A running node, and its JSON API."""

import contextlib
import http.client
import json
import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

PATIENCE_SECONDS = 120
# A later flag overrides these.
SETTINGS = ("kafka.port=0", "http.port=0", "amqp.port=0", "peer.port=off", "log.level=warn")
ROCKETMQ_SETTINGS = ("rocketmq.namesrv.port=0", "rocketmq.port=0")


def fail(reason: str) -> NoReturn:
    sys.exit(f"{Path(sys.argv[0]).name}: {reason}")


def free_ports(host: str, count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        listeners = [held.enter_context(socket.create_server((host, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Node:
    """`ringmq serve` on free loopback ports. Closing it is `kill -9`."""

    def __init__(
        self,
        binaries: Path,
        data: Path,
        *flags: str,
        wrapper: Sequence[str | Path] = (),
        awaits_ready: bool = True,
    ) -> None:
        self.binaries, self.data = binaries, data
        self.launched = time.perf_counter()
        command = [*wrapper, binaries / "ringmq", "serve", "--data-dir", data]
        command += [*(f"--set={setting}" for setting in SETTINGS + ROCKETMQ_SETTINGS), *flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        if awaits_ready:
            self.await_ready()

    def await_ready(self) -> None:
        output = self.process.stdout
        assert output is not None
        line = output.readline() if select.select([output], [], [], PATIENCE_SECONDS)[0] else ""
        self.start_seconds = time.perf_counter() - self.launched
        if "kafka=" not in line:
            self.close()
            fail("the node did not start")
        self.address = line.split("kafka=")[1].split()[0]
        self.http = line.split("http=")[1].split()[0]
        self.name_server = line.split("namesrv=")[1].split()[0]
        self.rocketmq = line.split("rocketmq=")[1].split()[0]
        self.amqp = line.split("amqp=")[1].split()[0]

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def call(self, method: str, path: str, body: object = None) -> Any:
        connection = http.client.HTTPConnection(self.http, timeout=PATIENCE_SECONDS)
        try:
            text = None if body is None else json.dumps(body)
            connection.request(
                method, f"/api/v1/{path}", text, {"Content-Type": "application/json"}
            )
            response = connection.getresponse()
            answer = json.load(response)
        finally:
            connection.close()
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            fail(f"{method} {path} was refused: {answer}")
        return answer

    def create_topic(self, name: str, partitions: int, settings: dict[str, str]) -> None:
        self.call("POST", "topics", {"name": name, "partitions": partitions, "settings": settings})

    def create_load_topic(self, name: str, retention_seconds: float | None) -> None:
        """For bulk or tail. ringmq-bench dates its records once, so the node has to."""
        retention = -1 if retention_seconds is None else round(retention_seconds * 1000)
        settings = {"retention.ms": str(retention), "message.timestamp.type": "LogAppendTime"}
        self.create_topic(name, 16, settings)

    def cleaner_bytes_written(self) -> int:
        return sum(shard["cleaner_bytes_written"] for shard in self.call("GET", "shards"))

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.process.pid)

    def memory_bytes(self, name: str) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{name}:")[1].split()[0]) * 1024

    def peak_memory_bytes(self) -> int:
        return self.memory_bytes("VmHWM")
