"""The command's options, and its help."""

import argparse
import math
import re
from collections.abc import Callable
from typing import NoReturn

import anabranch
from anabranch.cli import commands
from anabranch.cli.failures import Failure
from anabranch.traces.views import VIEWS

_EXIT_CODES = """\
exit codes:
  0    success
  1    the program raised an error, or failed its check
  2    bad input: a missing or damaged file, a wrong argument, code that does not compile
  124  --timeout ran out
  130  interrupted"""

_CALLS = """\
a TARGET is one of:
  FILE.py:FUNCTION   a function, with or without @ab.jit
  FILE.abp           a saved program
  FILE.onnx          an ONNX model

an ARG is one of these, with NAME= in front to pass it by name:
  x.npy              an array
  data.npz           all its arrays, each by its name; data.npz:x is just one
  3  1e-9  "'abc'"   a Python literal
  float32:[1,2]      an array written out"""

_VIEW_HELP = {
    "summary": "one screen: timeline, hottest lines, loops, branches, waits (the default)",
    "timeline": "a lane for each stream, the waits and the critical path",
    "listing": "the tasks, with jump arrows, counts and branch shares",
    "source": "your code, with the time of each line",
    "kernels": "the costliest kernels, with processors and shapes",
    "memory": "bytes held in large arrays, over time",
}
_NEGATIVE = re.compile(r"-(\.?\d|inf$)")
_TIME = re.compile(r"(.*?)\s*(ns|us|µs|ms|s|)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "": 1}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Failure(f"{message}. See `{self.prog} --help`.")


def parse(words: list[str]) -> argparse.Namespace | None:
    """None means that the help was all there was to give."""
    top, subparsers = _parsers()
    if not words:
        top.print_help()
        return None
    if words[0] not in subparsers:
        return top.parse_args(words)
    rest = words[1:]
    for index, word in enumerate(rest):
        # `--trace x.npy` must not take an argument for the file to write.
        if word == "--trace" and not "".join(rest[index + 1 : index + 2]).lower().endswith(".json"):
            rest[index] = "--trace="
        # With a space in it, argparse does not take -1e-3 for an option.
        elif _NEGATIVE.match(word):
            rest[index] = f" {word}"
    return subparsers[words[0]].parse_intermixed_args(rest)


def _parsers() -> tuple[_Parser, dict[str, argparse.ArgumentParser]]:
    top = _Parser(
        prog="anabranch",
        description="Run NumPy functions and ONNX models with control flow, and see what they did.",
        epilog=_EXIT_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"anabranch {anabranch.__version__}")
    group = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        function: Callable[..., None], about: str, example: str, calls: bool = True
    ) -> argparse.ArgumentParser:
        name = function.__name__.rstrip("_")
        parser = group.add_parser(
            name,
            help=about,
            description=f"{about[0].upper()}{about[1:]}.",
            usage=f"%(prog)s {'TARGET [ARG ...]' if calls else 'FILE'} [options]",
            epilog=f"{_CALLS}\n\n" * calls + f"example:\n  anabranch {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        parser.set_defaults(command=function, width=None, traceback=False)
        parser.add_argument("--json", action="store_true", help="answer with one JSON object")
        if calls:
            _add_call_options(parser, name == "run")
        return parser

    example = "solver.py:solve a.npy b.npy 1e-9"
    about = "run a function, a saved program or an ONNX model"
    _add_run_options(command(commands.run, about, f"{example} --trace -o x.npy"))
    about = "save a function or a model as a program"
    compile_ = command(commands.compile_, about, "solver.py:solve -o solve.abp")
    compile_.add_argument("-o", "--output", metavar="FILE.abp", help="by default, NAME.abp")
    command(commands.show, "list a program's tasks, and where each kernel runs", example)
    command(commands.check, "verify a program without running it", "solve.abp")
    example = "solve.json --timeline --stream 1 --from 2ms --to 5ms"
    _add_view_options(command(commands.view, "show a saved trace", example, calls=False))
    return top, dict(group.choices)


def _add_call_options(parser: argparse.ArgumentParser, runs: bool) -> None:
    add = parser.add_argument
    add("target", metavar="TARGET", help="see below")
    about = "its arguments" if runs else "example arguments, for their types (optional)"
    add("arguments", metavar="ARG", nargs="*", default=[], help=about)
    add("--processors", metavar="LIST", type=_names, help="native,numpy (the default) or numpy")
    add("--streams", metavar="N", type=int, help="use at most this many streams")
    add("--kernels", metavar="FILE.py", help="where a saved program's own kernels are defined")
    add("--traceback", action="store_true", help="on an error, show your code's traceback")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="save the result as .npy or, in parts, as .npz")
    add("--trace", metavar="FILE.json", nargs="?", help="show the trace, and save it if named")
    add("--live", action="store_true", help="show progress on the terminal meanwhile")
    add("--timeout", metavar="TIME", type=_timeout, help="stop after this long: 2, 2s or 50ms")
    add("--stop-at-nan", action="store_true", help="fail at the line that computes the first NaN")


def _add_view_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="from `run --trace FILE.json` or trace.save")
    add = parser.add_argument_group("views").add_argument
    for name in VIEWS:
        add(f"--{name}", dest="views", action="append_const", const=name, help=_VIEW_HELP[name])
    add("--all", action="store_true", help="every view")
    add = parser.add_argument_group("filters").add_argument
    add("--run", metavar="N", type=int, action="append", help="only this run; may be repeated")
    add("--stream", metavar="N", type=int, action="append", help="only this stream; likewise")
    add("--from", dest="start", metavar="TIME", type=_time, help="since the first run began")
    add("--to", dest="end", metavar="TIME", type=_time, help="such as 0.5, 0.5s, 20ms or 80us")
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write .svg, .html or the filtered trace as .json")
    add("--width", metavar="COLUMNS", type=_width, help="by default, the terminal's")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _time(text: str) -> float:
    match = _TIME.fullmatch(text.strip())
    try:
        seconds = float(match[1]) * _SECONDS[match[2]] if match else math.nan
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise argparse.ArgumentTypeError(f"{text.strip()!r} is not a time such as 2, 0.5s or 20ms")
    return seconds


def _timeout(text: str) -> float:
    if not (seconds := _time(text)):
        raise argparse.ArgumentTypeError("must be more than 0")
    return seconds


def _width(text: str) -> int:
    if not (text.isdecimal() and 40 <= int(text) <= 1000):
        raise argparse.ArgumentTypeError(f"{text.strip()!r} is not a number from 40 to 1000")
    return int(text)
