"""Time ordinary NumPy programs under anabranch, beside NumPy, JAX and Numba.

Everything is awaited under trio, the others through `trio.to_thread.run_sync`. A ratio is the
other's time over ours, so above 1 we are faster. A wrong answer of ours gives exit status 1.
"""

import argparse
import dataclasses
import json
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import trio
from rich.console import Console

from benchmarks import contenders, first_call
from benchmarks.contenders import OURS, PEERS
from benchmarks.contest import Result, compete
from benchmarks.programs.assorted import ASSORTED
from benchmarks.programs.everyday import EVERYDAY
from benchmarks.programs.workloads import WORKLOADS
from benchmarks.tables import tables

SUITES = {"workloads": WORKLOADS, "everyday": EVERYDAY, "assorted": ASSORTED}


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--scale", type=float, nargs="+", default=[1.0], help="10 is ten times the work")
    add("--seed", type=int, default=0, help="of the inputs")
    add("--only", nargs="+", choices=[*WORKLOADS, *EVERYDAY, *ASSORTED], metavar="PROGRAM")
    add("--suite", nargs="+", choices=list(SUITES), default=list(SUITES))
    add("--no-peers", action="store_true", help="leave out JAX and Numba")
    add("--json", type=Path, metavar="FILE", help="also save the measurements")
    options = parser.parse_args()
    if min(options.scale) <= 0:
        parser.error("--scale must be above 0")
    if not any(chosen(suite, options) for suite in options.suite):
        parser.error("none of the programs after --only is in that --suite")
    return options


def chosen(suite, options):
    return [name for name in SUITES[suite] if not options.only or name in options.only]


def measure(suite, name, scale, seed, peers):
    function, make_inputs = SUITES[suite][name]
    arguments = make_inputs(np.random.default_rng(seed), scale)
    names = [OURS, "NumPy"]
    if suite == "workloads":
        names += [contenders.ONE_STREAM, *peers]
    if name == "fan_out":  # the one with independent kernels for streams to share
        names += [contenders.NO_NATIVE, contenders.NO_NATIVE_ONE_STREAM]
    result = Result(suite, name, scale)
    trio.run(compete, result, function, arguments, names)
    if suite == "workloads":
        for contender in filter(result.seconds.get, (OURS, "NumPy", "JAX")):
            seconds, peak = first_call.measure(contender, function, arguments)
            result.first_call_seconds[contender], result.peak_bytes[contender] = seconds, peak
    return result


def describe_machine(peers):
    versions = [f"{name} {version(name)}" for name in (OURS, "NumPy", "llvmlite", *peers)]
    hardware = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs"
    return ", ".join([hardware, f"Python {platform.python_version()}", *versions])


def main():
    options = parse_options()
    console = Console(markup=False, highlight=False)
    peers = [] if options.no_peers else list(filter(contenders.installed, PEERS))
    if not options.no_peers and len(peers) < len(PEERS):
        console.print("To compare with JAX and Numba: pip install -e '.[peers]'")
    machine = describe_machine(peers)
    console.print(f"{machine}; seed {options.seed}\n")

    results = []
    for scale in options.scale:
        for suite in options.suite:
            group = []
            for name in chosen(suite, options):
                if console.is_terminal:  # a spinner's thread would disturb the timings
                    print(f"{name:<30}", end="\r", flush=True)
                group.append(measure(suite, name, scale, options.seed, peers))
            for table in tables(group):
                console.print(table)
            results += group

    for result in results:
        for contender, how in result.wrong.items():
            console.print(f"{result.name} at scale {result.scale:g}, {contender}: {how}")
    if options.json:
        records = [dataclasses.asdict(result) for result in results]
        saved = {"machine": machine, "seed": options.seed, "results": records}
        options.json.write_text(json.dumps(saved, indent=2))
    return int(any(name not in PEERS for result in results for name in result.wrong))


if __name__ == "__main__":
    sys.exit(main())
