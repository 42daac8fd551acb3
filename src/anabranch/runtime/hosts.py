"""Host tasks: what a graph does on an event loop, and a loop to lend to `run_sync`."""

import contextvars
import sys
import types
from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from typing import Any

import trio

from anabranch.runtime.callers import AsyncioCaller, running_loop


@types.coroutine
def resume(
    steps: Any, context: contextvars.Context | None = None, until: object = NotImplemented
) -> Generator[Any, Any, Any]:
    """Await a coroutine, each step in `context`. If it yields `until`, leave it there."""
    step, argument = steps.send, None
    while True:
        try:
            message = context.run(step, argument) if context is not None else step(argument)
        except StopIteration as done:
            return done.value
        finally:
            argument = None
        if message is until:
            return until
        try:
            step, argument = steps.send, (yield message)
        except GeneratorExit:
            steps.close()
            raise
        except BaseException as error:
            step, argument = steps.throw, error


async def awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def run_on_new_loop(library: str, work: Callable[[], Any]) -> None:
    if library == "trio":
        trio.run(work)
    else:
        sys.modules["asyncio"].run(work())


def library_for(function: Any, values: Sequence[Any]) -> str:
    """Whether a function that `run_sync` has to find a loop for awaits trio or asyncio."""
    if "asyncio" not in sys.modules:
        return "trio"
    names = getattr(function, "__globals__", {})
    if library := _only_library([*values, *_mentioned(function)]):
        return library
    if caller := running_loop():
        return "asyncio" if isinstance(caller, AsyncioCaller) else "trio"
    return _only_library(list(names.values())) or "trio"


def _mentioned(function: Any) -> Iterator[Any]:
    from anabranch.ops.callees import reached_by

    receiver = getattr(function, "__self__", None)
    function = getattr(function, "__func__", function)
    if isinstance(function, types.FunctionType):
        yield from reached_by(function, receiver)


def _only_library(things: list[Any]) -> str | None:
    """The one library that these objects, or the Python functions among them, come from."""
    functions = [t for t in things if type(t) in (types.FunctionType, types.MethodType)]
    packages = {_package_of(t) for t in (*things, *(t for f in functions for t in _mentioned(f)))}
    found = packages & {"trio", "asyncio"}
    return found.pop() if len(found) == 1 else None


def _package_of(thing: Any) -> str:
    if isinstance(thing, types.ModuleType):
        name = thing.__name__
    elif isinstance(thing, type | types.FunctionType | types.MethodType):
        name = thing.__module__
    elif isinstance(thing, types.CoroutineType) and thing.cr_frame:
        name = thing.cr_frame.f_globals.get("__name__", "")
    else:
        name = type(thing).__module__
    return str(name).partition(".")[0].lstrip("_")
