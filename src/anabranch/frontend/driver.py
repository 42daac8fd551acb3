"""Captures a function as a graph."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

# Importing these registers their rules.
from anabranch.frontend import closures, handlers, patterns, statements  # noqa: F401
from anabranch.frontend.context import Attempt, Findings
from anabranch.frontend.definitions import definition_of, package_of, refusal
from anabranch.frontend.guards import Hint
from anabranch.frontend.inlining import Helper, build
from anabranch.graph.nodes import Constant, Graph, Value


@dataclass(frozen=True)
class Capture:
    graph: Graph
    #: Whether the graph is still right, for these arguments and for the modules as they are now.
    holds: Callable[[tuple[Any, ...]], bool]
    #: Programs that were arguments. Once one has gone, the graph is of no more use.
    mortal: Sequence[weakref.ref[Any]]


def capture(function: FunctionType, arguments: tuple[Any, ...], *, shared: bool = False) -> Capture:
    """The graph of a function, given one argument for each parameter of its signature.

    The arguments only hint at what can be inlined. None of the user's code is run.
    A `shared` graph serves every closure of the definition: the function is its last argument.
    """
    findings = Findings()
    try:
        while True:
            findings.restart()
            captured = _attempt(function, arguments, findings, shared)
            if not findings.stale:
                return captured
    except RecursionError:
        code = function.__code__
        raise refusal(
            code.co_filename,
            code.co_firstlineno,
            f"{code.co_name} nests too deeply for the stack that is left",
            "Give the inner parts names, or move them into a helper function",
        ) from None


def _attempt(
    function: FunctionType, arguments: tuple[Any, ...], findings: Findings, shared: bool
) -> Capture:
    definition = definition_of(function)
    attempt = Attempt(findings, package_of(function), definition.is_async)
    guards = attempt.guards
    # Weakly, so that a cache of captures by function does not keep its own keys alive.
    itself = Hint("a[-1]" if shared else f"{guards.name(weakref.ref(function))}()", function)
    guards.same(f"{itself.path}.__code__", function.__code__)
    if shared:
        guards.same(f"{itself.path}.__globals__", function.__globals__)
        attempt.functions[id(function)], arguments = itself, arguments[:-1]
    helper = Helper(definition, Value() if shared else Constant(value=function), itself)
    graph = Graph(function.__name__, generator=definition.is_generator)
    hints = [Hint(f"a[{at}]", argument) for at, argument in enumerate(arguments)]
    for argument in arguments:
        attempt.sightings.look_at(argument)
    try:
        build(attempt, graph, helper, hints)
        while attempt.pending:
            attempt.pending.pop()()
        return Capture(graph, guards.build(), guards.mortal)
    finally:
        # These hold the arguments, and are part of reference cycles.
        for holder in (attempt.facts, attempt.functions, attempt.pending, hints):
            holder.clear()
