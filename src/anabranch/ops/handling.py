"""What `try` and `with` need at run time.

A handler in a graph is a run of tasks, not a Python `except` block, so the interpreter does not
know that an exception is being handled. These ops supply what it would have done.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from anabranch.ops.callees import cancellable, special_method
from anabranch.ops.record import Effect, define, opaque


def reraise(error: BaseException | None) -> NoReturn:
    """Send an exception on its way with the context that it has."""
    if error is None:
        raise
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


def _contexts(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__context__


def chain_context(error: BaseException, handled: BaseException | None) -> BaseException:
    """Record that `error` was raised while `handled` was being handled."""
    if handled is None or any(link is handled for link in _contexts(error)):
        return error
    earlier = {id(link): link for link in _contexts(handled)}
    if id(error) in earlier:
        # An earlier exception is raised again: cut the chain there, or it would be a ring.
        for link in earlier.values():
            if link.__context__ is error:
                link.__context__ = None
        error.__context__ = handled
        return error
    for link in _contexts(error):
        context = link.__context__
        if context is None or context is sys.exception() or id(context) in earlier:
            link.__context__ = handled
            break
    return error


def exception_matches(error: BaseException, kinds: Any) -> bool:
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    return any(kind in type(error).__mro__ for kind in kinds)


def contain_stop(error: BaseException, where: str) -> BaseException:
    """`StopIteration` cannot leave a generator or a coroutine."""
    if not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError(f"{where} raised StopIteration")
    replacement.__cause__ = replacement.__context__ = error
    return replacement


for _kernel in (reraise, chain_context, exception_matches, contain_stop):
    define(_kernel.__name__, _kernel, Effect.OPAQUE)


@opaque
def while_handling(error: BaseException | None, function: Any, awaited: bool) -> Any:
    """`function`, made to see `error` in `sys.exc_info()`."""
    if error is None:
        return function
    traceback = error.__traceback__

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            reraise(error)
        except BaseException:
            error.__traceback__ = traceback
            return cancellable(function)(*args, **kwargs)

    async def call_and_await(*args: Any, **kwargs: Any) -> Any:
        try:
            reraise(error)
        except BaseException:
            error.__traceback__ = traceback
            return await function(*args, **kwargs)

    return call_and_await if awaited else call


@opaque
def context_methods(manager: Any, asynchronous: bool) -> tuple[Callable[..., Any], ...]:
    """The bound methods that enter and leave a `with` block, looked up on the type."""
    kind, methods = type(manager), []
    for name in ("__aenter__", "__aexit__") if asynchronous else ("__enter__", "__exit__"):
        found = special_method(kind, name)
        if found is None:
            protocol = "asynchronous context manager" if asynchronous else "context manager"
            raise TypeError(f"{kind.__name__!r} object does not support the {protocol} protocol")
        bind = getattr(type(found), "__get__", None)
        methods.append(bind(found, manager, kind) if bind else found)
    return tuple(methods)


@opaque
def exception_info(error: BaseException) -> tuple[Any, ...]:
    return type(error), error, error.__traceback__


@opaque
def split_group(rest: BaseException | None, kinds: Any) -> tuple[Any, Any]:
    """What an `except*` clause takes of the exceptions still unhandled, and what it leaves."""
    matches = exception_matches(BaseException() if rest is None else rest, kinds)
    listed = kinds if isinstance(kinds, tuple) else (kinds,)
    if any(issubclass(kind, BaseExceptionGroup) for kind in listed):
        raise TypeError("catching ExceptionGroups with except* is not allowed. Use except instead.")
    if isinstance(rest, BaseExceptionGroup):
        return (rest, None) if matches else rest.split(kinds)
    if matches and rest is not None:
        return BaseExceptionGroup("", [rest]), None
    return None, rest


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


@opaque
def finish_group(
    caught: BaseException,
    rest: BaseException | None,
    raised: list[tuple[BaseException, BaseException]],
) -> None:
    """Raise what `except*` clauses left, and what each (its share, its error) raised."""
    errors = [error for share, error in raised if error is not share]
    kept = [share for share, error in raised if error is share] + ([] if rest is None else [rest])
    if kept and isinstance(caught, BaseExceptionGroup):
        leaves = {id(leaf) for part in kept for leaf in _leaves(part)}
        kept = [caught.subgroup(lambda leaf: id(leaf) in leaves) or caught]
    errors += kept
    if errors:
        reraise(errors[0] if len(errors) == 1 else BaseExceptionGroup("", errors))
