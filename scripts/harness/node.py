"""A running node, and its JSON API."""

import http.client
import json
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

PATIENCE_SECONDS = 120


def fail(reason: str) -> NoReturn:
    sys.exit(f"{Path(sys.argv[0]).name}: {reason}")


class Node:
    """`ringmq serve` on free loopback ports. Closing it is `kill -9`."""

    def __init__(
        self, binaries: Path, data: Path, *flags: str, wrapper: Sequence[str | Path] = ()
    ) -> None:
        self.binaries, self.data = binaries, data
        began = time.perf_counter()
        command = [*wrapper, binaries / "ringmq", "serve", "--data-dir", data]
        command += ["--set=kafka.port=0", "--set=http.port=0", "--set=log.level=warn", *flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        output = self.process.stdout
        assert output is not None
        line = output.readline() if select.select([output], [], [], PATIENCE_SECONDS)[0] else ""
        self.start_seconds = time.perf_counter() - began
        if "kafka=" not in line:
            self.close()
            fail("the node did not start")
        self.address = line.split("kafka=")[1].split()[0]
        self.http = line.split("http=")[1].split()[0]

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

    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024
