"""What a report of `scripts/compare` says about how its figures came about."""

import argparse
import platform
from collections.abc import Collection, Iterator
from pathlib import Path

from .bench import output
from .kafka import PEER, RUN_ONCE


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(models, platform.machine())


def peer_version(options: argparse.Namespace) -> str:
    return f"{options.peer.name} {output(PEER, 'version', options.peer.name.lower())}"


def caption(options: argparse.Namespace) -> str:
    """For the plot, which is also seen without the notes."""
    place = "Three nodes share one core." if options.cluster else "One node on one core."
    if options.amqp:
        return f"{place} Both RingMQ and {peer_version(options)} sync before they confirm."
    peer = f"{peer_version(options)}, with its defaults, does not"
    return f"{place} RingMQ syncs every record to disk before it answers; {peer}."


def on_ringmq(options: argparse.Namespace) -> str:
    if options.set:
        return f"RingMQ ran with --memory 1GiB and {', '.join(options.set)}."
    if options.cluster:
        return (
            "RingMQ ran with --memory 1GiB a node, and acknowledges a record once two of its three"
            " replicas have synced it to disk."
        )
    return "RingMQ ran with --memory 1GiB and syncs every record to disk before it acknowledges it."


def on_peer(options: argparse.Namespace) -> str:
    peer, warmed = peer_version(options), f"It was warmed for {options.jvm_warmup:g} s"
    if options.amqp:
        return (
            f"{peer} ran with its defaults. Its quorum queue has one member, and syncs before it"
            " confirms."
        )
    if options.rocketmq:
        return (
            f"{peer} ran with a 2 GiB heap and its default ASYNC_FLUSH: it acknowledges from the"
            f" page cache, and syncs later. {warmed}."
        )
    cache = "the page cache" + (" of all in-sync replicas" if options.cluster else "")
    once = " and ".join(name for name in RUN_ONCE if name in options.workloads)
    return (
        f"{peer} ran with its defaults and does not sync: it acknowledges from {cache}. {warmed},"
        f" and again on each workload.{f' It ran {once} only once.' if once else ''}"
    )


def notes(options: argparse.Namespace, probes: Collection[str]) -> Iterator[str]:
    yield (
        f"{processor()}, Linux {platform.release()}. Broker on core {options.broker_core}, load on"
        f" core {options.load_core}, over loopback. Medians of {options.repeats}; timed runs last"
        f" {options.duration:g} s."
    )
    if options.tls:
        yield "Every broker had the same P-256 certificate."
    if options.cluster:
        yield (
            "Each side is three nodes that share that one core and one disk, with three replicas;"
            " CPU and memory are their sum. Three JVMs on one core is hard on Kafka."
        )
    if options.only != "kafka":
        yield on_ringmq(options)
    if options.peer:
        yield on_peer(options)
    if probes:
        yield (
            "Limit is the tightest of the probes that took turns with RingMQ on its core. A figure"
            " that misses its goal is at the limit if it is within 10% of that."
        )
