"""The command line of `scripts/compare`."""

import argparse
import os
import time
from pathlib import Path

from .bench import TARGET
from .ringmq import QUICK_TOLERANCE_PERCENT
from .sections import COMPARISONS, NAMES, WORKLOADS

SECTION_FLAGS = {
    "tls": "small and bulk, with TLS on both sides",
    "cluster": "three nodes a side: small, bulk and tail",
    "rocketmq": "small over RocketMQ's protocol, beside RocketMQ",
    "amqp": "the workload amqp, beside RabbitMQ",
    "stress": "the cases in which brokers that sync have lost to Kafka",
    "shards": "CPU for each record with 1, 2 and 16 shards",
    "cleaner": "bulk and tail with the cleaner idle and busy",
}
QUICK_SECTIONS = {"node", "tls", "rocketmq", "amqp"}


def seconds(text: str) -> float:
    value = float(text.removesuffix("s"))
    if not 0 <= value < float("inf"):
        raise ValueError(text)
    return value


def section_names(text: str) -> list[str]:
    names = text.split(",")
    if unknown := set(names) - set(NAMES):
        choices = ", ".join(NAMES)
        raise argparse.ArgumentTypeError(f"no section {min(unknown)!r}; choose from {choices}")
    return names


def add_choice_of_runs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to measure").add_argument
    named = f"any of {', '.join(WORKLOADS)}, or of the chosen sections' (default: all)"
    add("workloads", nargs="*", metavar="WORKLOAD", help=named)
    add("--all", action="store_true", help="every section, in turn")
    for flag, text in (
        ("--sections", f"any of {', '.join(NAMES)} (default: node)"),
        ("--skip", "sections to leave out"),
    ):
        add(flag, type=section_names, action="extend", default=[], metavar="NAME,...", help=text)
    for name, text in SECTION_FLAGS.items():
        add(f"--{name}", dest="sections", action="append_const", const=name, help=text)
    add("--only", choices=["ringmq", "kafka"], help="measure one side")
    quick = f"compare with the previous build; fail if {QUICK_TOLERANCE_PERCENT}%% worse"
    add("--quick", action="store_true", help=quick)
    against = "for --quick (default: HEAD if anything changed, else HEAD~1)"
    add("--against", metavar="REVISION|BINARY", help=against)
    limits = "probe the socket and the disk between runs (default: when both sides run)"
    add("--limits", action=argparse.BooleanOptionalAction, help=limits)
    # The sections that this process is to measure itself.
    add("--inside", type=section_names, help=argparse.SUPPRESS)


def add_method(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how").add_argument
    duration = "of a run (default: 5; 4 for stress, 3 for shards)"
    add("--duration", type=seconds, metavar="SECONDS", help=duration)
    add("--warmup", type=seconds, default=1, metavar="SECONDS", help="before a run (default: 1)")
    jvm_warmup = "of Kafka or RocketMQ (default: 60; 120 for three nodes)"
    add("--jvm-warmup", type=seconds, metavar="SECONDS", help=jvm_warmup)
    add("--repeats", type=int, default=3, metavar="N", help="runs of each workload (default: 3)")
    add("--backlog", default="6GB", metavar="SIZE", help="what backlog reads (default: 6GB)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for RingMQ")
    add("--no-build", action="store_true", help="use the binaries as they are")
    add("--bin", type=Path, metavar="DIR", help="holds ringmq and ringmq-bench; do not build them")
    add("--broker-core", type=int, default=0, metavar="N", help="(default: 0)")
    add("--load-core", type=int, default=1, metavar="N", help="(default: 1)")
    add("--scratch", type=Path, metavar="DIR", help="on the disk to measure")
    add("--out", type=Path, metavar="DIR", help="for reports (default: target/compare/DATE-TIME)")


def choose_sections(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    """Given workloads, only the sections that have one of them."""
    default = ["amqp" if options.workloads == ["amqp"] else "node"]
    chosen = set(NAMES if options.all else options.sections or default) - set(options.skip)
    if options.only == "kafka" and (others := chosen - {"node", "tls", "cluster", "stress"}):
        parser.error(f"--only kafka does not go with the section {min(others)}")
    if options.quick and (others := chosen - QUICK_SECTIONS):
        parser.error(f"--quick does not go with the section {min(others)}")
    if options.workloads:
        offers = {name: COMPARISONS[name].workloads for name in chosen & COMPARISONS.keys()}
        known = {workload for offer in offers.values() for workload in offer}
        if unknown := set(options.workloads) - known:
            choices = ", ".join(sorted(known)) or "none"
            parser.error(f"no workload {min(unknown)!r} in these sections, which have {choices}")
        chosen = {name for name, offer in offers.items() if set(offer) & set(options.workloads)}
    if not chosen:
        parser.error("--skip leaves no section")
    return [name for name in NAMES if name in chosen]


def parse(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    add_choice_of_runs(parser)
    add_method(parser)
    options = parser.parse_intermixed_args()
    if options.quick and options.only:
        parser.error("--quick does not go with --only")
    if options.against and not options.quick:
        parser.error("--against needs --quick")
    if options.repeats < 1 or options.duration == 0:
        parser.error("--repeats and --duration must be more than zero")
    if absent := {options.broker_core, options.load_core} - os.sched_getaffinity(0):
        parser.error(f"core {min(absent)} is not available; see --broker-core and --load-core")
    options.sections = choose_sections(parser, options)
    if options.limits is None:
        options.limits = not (options.quick or options.only)
    options.no_build = options.no_build or options.bin is not None
    options.bin = (options.bin or TARGET / "release").resolve()
    options.scratch = (options.scratch or TARGET / "compare").resolve()
    options.out = (options.out or TARGET / "compare" / time.strftime("%Y%m%d-%H%M%S")).resolve()
    return options


def of_section(options: argparse.Namespace, name: str) -> argparse.Namespace:
    """What a comparison's harness sees. `cluster`, `tls` and so on say which one it is."""
    section = COMPARISONS[name]
    own = argparse.Namespace(**vars(options), **{flag: flag == name for flag in SECTION_FLAGS})
    own.section, own.out = name, options.out / name
    own.workloads = [it for it in section.workloads if it in options.workloads] or section.workloads
    own.peer = None if options.quick or options.only == "ringmq" else section.peer
    own.duration = options.duration or section.run_seconds
    if own.jvm_warmup is None:
        own.jvm_warmup = 120 if own.cluster else 60
    return own
