"""What each subcommand does. Each fills in a `Reply`, which is shown even if it then fails."""

from argparse import Namespace
from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import trio
from rich.console import Group, RenderableType
from rich.text import Text

import anabranch as ab
from anabranch.cli import results
from anabranch.cli.arguments import read_arguments
from anabranch.cli.failures import Exit, Failure, explain
from anabranch.cli.report import report
from anabranch.cli.targets import load_target
from anabranch.program.notation import describe_task
from anabranch.traces.views import VIEWS
from anabranch.traces.views.base import counted, plain
from anabranch.traces.views.pictures import save_picture


@dataclass
class Reply:
    #: For people. A string is printed as it is, and never wrapped.
    shown: list[RenderableType] = field(default_factory=list)
    #: For `--json`.
    data: dict[str, Any] = field(default_factory=dict)


def run(options: Namespace, reply: Reply) -> None:
    _check_output(options.output, ".npy", ".npz")
    _check_output(options.trace or None, ".json")
    target = _target(options)
    args, kwargs = read_arguments(options.arguments, target)
    tracing = options.trace is not None or options.live or options.stop_at_nan
    hook = ab.stop_at_nan if options.stop_at_nan else None
    with ab.trace(on_kernel=hook, live=options.live) if tracing else nullcontext() as trace:
        began = perf_counter()
        try:
            result = trio.run(_call, target, args, kwargs, options)
            reply.data["seconds"] = perf_counter() - began
            _present(result, target, options, reply)
        finally:
            if trace and options.trace is not None:
                reply.shown.append(trace)
                reply.data["trace"] = report(trace)
                if options.trace:
                    trace.save(options.trace)


async def _call(target: Any, args: list[Any], kwargs: dict[str, Any], options: Namespace) -> Any:
    """The result or, from a generator, how many values it gave and those worth keeping."""
    with trio.move_on_after(options.timeout or float("inf")):
        try:
            if not target._is_generator:
                return await target(*args, **kwargs)
            kept: deque[Any] = deque(maxlen=None if options.output else 1)
            count = 0
            async with target.iterate(*args, **kwargs) as values:
                async for value in values:
                    kept.append(value)
                    count += 1
            return count, list(kept)
        except ab.CompileError:
            raise
        except (Exception, SystemExit) as error:
            raise Failure(explain(error), Exit.FAILED) from error
    message = f"{target.__name__} was stopped after {options.timeout:g} s by --timeout"
    raise Failure(message, Exit.TIMEOUT)


def _present(result: Any, target: Any, options: Namespace, reply: Reply) -> None:
    if target._is_generator:
        count, values = result
        parts = {"yielded": count} | ({"last": values[-1]} if values else {})
        saved = {"yielded": values}
    else:
        names = [port.name for port in getattr(target, "outputs", ())]
        parts = saved = results.name_parts(result, names)
    reply.shown.append(results.table_of(parts))
    if options.json:
        reply.data["results"] = results.as_json(parts)
    if options.output:
        results.save_parts(saved, Path(options.output))
        reply.data["saved"] = options.output


def compile_(options: Namespace, reply: Reply) -> None:
    program = _program(options)
    output = options.output or f"{Path(program.__name__).stem.strip('<>')}.abp"
    _check_output(output, ".abp")
    program.save(output)
    reply.data |= _sizes(program) | {"saved": output}
    reply.shown.append(plain(f"wrote {output}: {_size_text(program)}").plain)


def show(options: Namespace, reply: Reply) -> None:
    program = _program(options)
    reply.shown.append(str(program))
    reply.data["name"] = program.__name__
    reply.data["inputs"] = [port._asdict() for port in program.inputs]
    reply.data["outputs"] = [port._asdict() for port in program.outputs]
    reply.data["functions"] = {
        function.name: [
            [describe_task(task, function) for task in stream.tasks] for stream in function.streams
        ]
        for function in program.code.functions
    }


def check(options: Namespace, reply: Reply) -> None:
    try:
        program = _program(options)
        verdict = ab.verify(program)
    except ab.Error as error:
        raise Failure(explain(error), Exit.FAILED) from None
    reply.data |= _sizes(program) | {"proved": verdict.proved, "reason": verdict.reason or None}
    reply.shown.append(plain(f"{program.__name__}: {_size_text(program)}; {verdict}").plain)


def view(options: Namespace, reply: Reply) -> None:
    _check_output(options.output, ".svg", ".html", ".json")
    trace = ab.load_trace(options.file)
    try:
        trace = trace.select(
            runs=options.run, streams=options.stream, start=options.start, end=options.end
        )
    except ValueError as error:
        raise Failure(str(error)) from None
    names = list(VIEWS) if options.all else options.views or ["summary"]
    views = [part for name in names for part in (Text(), getattr(trace, name)())][1:]
    if options.json:
        reply.data |= report(trace)
    if not options.output:
        reply.shown.append(Group(*views))
    elif options.output.lower().endswith(".json"):
        trace.save(options.output)
    else:
        save_picture(Group(*views), options.output, options.width or 100)


def _target(options: Namespace) -> Any:
    target = load_target(options.target, options.kernels)
    chosen = {"processors": options.processors, "streams": options.streams}
    try:
        return target.options(**{key: value for key, value in chosen.items() if value is not None})
    except (ValueError, TypeError) as error:
        raise Failure(str(error)) from None


def _program(options: Namespace) -> Any:
    """Example arguments are optional: they only say which types to prepare for."""
    target = _target(options)
    if not options.arguments and isinstance(target, ab.Program):
        return target
    args, kwargs = read_arguments(options.arguments, target) if options.arguments else ([], {})
    return target.compile(*args, **kwargs)


def _sizes(program: Any) -> dict[str, int]:
    streams = [stream for function in program.code.functions for stream in function.streams]
    return {"streams": len(streams), "tasks": sum(len(stream.tasks) for stream in streams)}


def _size_text(program: Any) -> str:
    sizes = _sizes(program)
    return f"{counted(sizes['tasks'], 'task')} in {counted(sizes['streams'], 'stream')}"


def _check_output(file: str | None, *suffixes: str) -> None:
    """Before the work, so that a slip costs neither the run nor some other file."""
    if file is None:
        return
    path = Path(file)
    if path.suffix.lower() not in suffixes:
        raise Failure(f"cannot write {file}: its name must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise Failure(f"cannot write {file}: there is no folder {path.parent}")
