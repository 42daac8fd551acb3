"""The public Program."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

from anabranch.awaitable import Runnable
from anabranch.compiler import compile_graph
from anabranch.graph.nodes import Graph
from anabranch.program.code import Code, Port
from anabranch.runtime.loader import LoadedProgram, Loader


class Program(Runnable):
    """Streams of tasks, ready to be awaited."""

    code: Code
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    _graph: Graph | None = None

    @classmethod
    def from_graph(
        cls, graph: Graph, inputs: Sequence[Port] = (), outputs: Sequence[Port] = ()
    ) -> Self:
        program = cls.__new__(cls)
        program._graph = graph
        program.inputs = inputs or [Port(value.name or "") for value in graph.inputs]
        program.outputs = outputs
        program.code = compile_graph(graph)
        program._loaders = {}
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        program._set_signature(
            inspect.Signature([inspect.Parameter(f"p{n}", kind) for n in range(len(graph.inputs))])
        )
        return program

    _loaders: dict[Any, Loader]

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if len(args) == self._arity and not kwargs:
            return args
        names = [port.name for port in self.inputs]
        if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
            raise TypeError(f"expected the inputs {names}, got {len(args)} and {list(kwargs)}")
        return (*args, *(kwargs[name] for name in names[len(args) :]))

    def _link(self) -> tuple[Code, inspect.Signature]:
        return self.code, self._signature

    def _load(self, arguments: tuple[Any, ...]) -> LoadedProgram:
        native = "native" in self._options.processors
        if native not in self._loaders:
            self._loaders.setdefault(native, Loader(self.code, native, lambda code: True))
        return self._loaders[native].load(arguments)
