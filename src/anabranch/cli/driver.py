"""Runs a subcommand, shows its reply, and turns any failure into one line and an exit code."""

import json
import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout

from rich.console import Console

from anabranch.cli.commands import Reply
from anabranch.cli.failures import Exit, Failure, explain, users_frames
from anabranch.cli.parser import parse
from anabranch.errors import Error
from anabranch.traces.views.base import View, plain


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # Stands in until the real options are known, so that a mistake in them is answered alike.
    options: Namespace | None = Namespace(json="--json" in words, width=None, traceback=False)
    reply, failure = Reply(), None
    try:
        if (options := parse(words)) is None:
            return Exit.BAD_INPUT
        # What the user's code prints must not get into the JSON.
        with redirect_stdout(sys.stderr) if options.json else nullcontext():
            options.command(options, reply)
    except (Exception, KeyboardInterrupt) as error:
        failure = _as_failure(error)
    assert options is not None
    try:
        _show(reply, failure, options)
    except BrokenPipeError:
        # The reader has left. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if failure is None:
        return Exit.OK
    if options.traceback and failure.__cause__:
        sys.stderr.writelines(traceback.format_list(users_frames(failure.__cause__)))
    print(f"anabranch: {plain(explain(failure)).plain}", file=sys.stderr)
    return failure.code


def _as_failure(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Failure("interrupted", Exit.INTERRUPTED)
    if isinstance(error, OSError) and error.filename and error.strerror:
        return Failure(f"{error.filename}: {error.strerror.lower()}")
    return Failure(explain(error), Exit.BAD_INPUT if isinstance(error, Error) else Exit.FAILED)


def _show(reply: Reply, failure: Failure | None, options: Namespace) -> None:
    if options.json:
        error = {"error": explain(failure)} if failure else {}
        print(json.dumps({"ok": not failure, **error, **reply.data}, indent=1), flush=True)
        return
    console = Console(width=options.width)
    for index, part in enumerate(reply.shown):
        if index:
            console.line()
        if isinstance(part, str):
            printable = part.encode(console.encoding, "backslashreplace").decode(console.encoding)
            print(printable, flush=True)
        else:
            console.print(View.of(part))
