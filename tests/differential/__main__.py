"""The long differential search: `python -m tests.differential --minutes 20 --seed 1`.

Programs run in child processes, so that a crash or a hang is a finding like any other.
To run a finding again, save it and pass `--replay FILE`.
"""

import argparse
import faulthandler
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.differential.compare import MODES
from tests.differential.search import fault, finding, for_each_program, shrink

_BATCH = 60
_HANG_SECONDS = 180
#: The exit status after a finding that the child has printed. Any other but 0 is a crash or hang.
_FOUND = 3


def run_batch(options):
    """In a child: check programs, keeping the one under way in a file for the parent."""
    statuses = [0]

    def check(source):
        if time.time() > options.until:
            return
        for mode in options.modes:
            options.journal.write_text(f"# {mode}\n{source}")
            faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
            if report := finding(source, mode):
                print(report, flush=True)
                statuses.append(_FOUND)
                break
        with options.journal.with_suffix(".count").open("a") as count:
            count.write(".")

    for_each_program(check, options.seed, _BATCH)
    return max(statuses)


def replay(options):
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
    faults = {mode: fault(options.replay.read_text(), mode) for mode in options.modes}
    for mode, found in faults.items():
        print(f"{mode}: {found or 'as NumPy'}")
    return _FOUND if any(faults.values()) else 0


def _child(*arguments, **redirects):
    command = [sys.executable, "-X", "faulthandler", "-m", __package__, *map(str, arguments)]
    return subprocess.run(command, check=False, **redirects).returncode


def report_crash(journal, status):
    if not journal.exists():
        sys.exit(f"the search could not start: its process ended with status {status}")
    source = journal.read_text()
    mode = source.split()[1]

    def crashes(smaller):
        journal.write_text(smaller)
        return _child("--replay", journal, "--modes", mode, capture_output=True) == status

    # Status 1 is the hang guard's, and each try at shrinking a hang would take as long again.
    if status != 1 and crashes(source):
        source = shrink(source, crashes)
    print(f"# In mode {mode}, the process ended with status {status}\n{source}\n", flush=True)


def supervise(options):
    until, failed = time.time() + 60 * options.minutes, False
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANABRANCH_CACHE"] = str(Path(folder, "cache"))
        journal, count = Path(folder, "current.py"), Path(folder, "current.count")
        count.touch()
        for seed in itertools.count(options.seed * 1_000_000):
            journal.unlink(missing_ok=True)
            status = _child(
                "--journal", journal, "--until", until, "--seed", seed, "--modes", *options.modes
            )
            if status not in (0, _FOUND):
                report_crash(journal, status)
            failed |= status != 0
            if time.time() > until or (failed and not options.keep_going):
                break
        print(f"{count.stat().st_size} programs, {'with' if failed else 'no'} findings")
    return int(failed)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--keep-going", action="store_true", help="go on after a failing batch")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    parser.add_argument("--journal", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--until", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    return (replay if options.replay else run_batch if options.journal else supervise)(options)


if __name__ == "__main__":
    sys.exit(main())
