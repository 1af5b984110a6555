"""Stands in for Prometheus while a benchmark runs."""

import contextlib
import http.client
import sys
import threading

INTERVAL_SECONDS = 1


class Scraper:
    """Reads /metrics from whichever node has the loopback port, until it is finished."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.scrapes = 0
        self.finished = threading.Event()
        threading.Thread(target=self.run, daemon=True).start()

    def run(self) -> None:
        while not self.finished.wait(INTERVAL_SECONDS):
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)
            # Between two runs there is no node.
            with contextlib.suppress(OSError, http.client.HTTPException):
                connection.request("GET", "/metrics")
                if b"ringmq_node_info" in connection.getresponse().read():
                    self.scrapes += 1
            connection.close()

    def finish(self) -> None:
        self.finished.set()
        if self.scrapes == 0:
            sys.exit("--scrape: no scrape of /metrics succeeded")
        print(f"/metrics was scraped {self.scrapes} times", file=sys.stderr)
