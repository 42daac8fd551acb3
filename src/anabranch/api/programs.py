"""The public Program, however it was made, with `load` and `verify`."""

import inspect
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self, Unpack

from anabranch import gil
from anabranch.api import shipping
from anabranch.api.builds import Arguments, Build, Checked
from anabranch.api.nesting import Nesting
from anabranch.api.options import OptionValues
from anabranch.compiler import compile_graph
from anabranch.errors import ProgramError
from anabranch.graph.nodes import Graph
from anabranch.ops.record import OwnsOp
from anabranch.program import narrowed  # noqa: F401 (a loaded program may arrive as a pickle)
from anabranch.program.code import Code, Port
from anabranch.program.forks import cap_streams, check_cap
from anabranch.program.naming import Kernels, signature_of
from anabranch.program.verifier import Verdict
from anabranch.program.written import StreamLike, assemble
from anabranch.runtime.loader import LoadedProgram


class Program(Nesting):
    """Streams of tasks, ready to be awaited. `print` lists them.

    To write one by hand, give a list of `anabranch.tasks` for each stream. `inputs` and
    `constants` name the slots that are set at the start, `kernels` names ops of your own, and
    `functions` names the programs that a `Call` may run. It is verified before its first run.
    """

    __name__: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    _graph: Graph | None = None
    #: For a twin, the program that it was first made from.
    _original: "Program | None" = None

    def __init__(
        self,
        streams: Sequence[StreamLike],
        inputs: Sequence[str] = (),
        constants: Mapping[str, Any] | None = None,
        *,
        kernels: Kernels | None = None,
        functions: "Mapping[str, Program] | None" = None,
        name: str = "main",
    ) -> None:
        callees = {}
        for title, program in (functions or {}).items():
            callees[title] = _expect_program(program, f"function {title!r}")._self_contained()
        code = assemble(name, streams, inputs, constants or {}, kernels or {}, callees)
        self.__setstate__((code, signature_of(inputs), [*map(Port, inputs)], ()))

    @classmethod
    def from_graph(
        cls, graph: Graph, inputs: Sequence[Port] = (), outputs: Sequence[Port] = ()
    ) -> Self:
        inputs = inputs or [Port(value.name or "") for value in graph.inputs]
        signature = signature_of(port.name for port in inputs)
        program = cls.__new__(cls)
        program.__setstate__((compile_graph(graph), signature, inputs, outputs))
        program._graph = graph
        return program

    def __getstate__(self) -> tuple[Any, ...]:
        return shipping.portable_code(self.code), self._signature, self.inputs, self.outputs

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        code, signature, self.inputs, self.outputs = state
        self.__name__ = code.functions[0].name
        self._is_generator = code.generator
        self._set_signature(signature)
        self._names = tuple(signature.parameters)
        self._callees = {}
        # Twins share these. Code goes by the stream count that it was compiled for.
        self._codes: dict[int | None, Checked] = {None: Checked(code)}
        self._builds: dict[Any, Build] = {}
        self._lock = threading.Lock()
        self._own_build: Build | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        original = self._original
        if original is None:
            return shipping.by_value(self)
        if self._graph and self.code is not original.code:
            # The graph stays behind, so the code that these options gave goes in its place.
            original = Program.__new__(Program)
            original.__setstate__((self.code, self._signature, self.inputs, self.outputs))
        return shipping.with_options, (original, self._options.values())

    def options(self, **changes: Unpack[OptionValues]) -> Self:
        """A twin that runs with other options. Hand-written streams cannot be made fewer."""
        twin = super().options(**changes)
        if most := changes.get("streams"):
            check_cap(self._codes[None].code, most)
        twin._original, twin._own_build = self._original or self, None
        return twin

    @property
    def code(self) -> Code:
        """The tasks and constants, as data."""
        return self._build().code

    def _build(self) -> Build:
        if self._own_build is None:
            streams = self._options.streams
            key = (tuple(self._options.processors), streams)
            with gil.compiling(), self._lock:
                if streams and streams not in self._codes:
                    self._codes[streams] = self._code_for(streams)
                if key not in self._builds:
                    self._builds[key] = Build(self._codes[streams], self._options.processors)
                self._own_build = self._builds[key]
        return self._own_build

    def _code_for(self, streams: int) -> Checked:
        if self._graph:
            return Checked(compile_graph(self._graph, streams))
        given = self._codes[None]
        capped = cap_streams(given.code, streams)
        return given if capped is given.code else Checked(capped)

    def compile(self, /, *args: Any, **kwargs: Any) -> Self:
        """Verify this program, and warm it for such arguments if any are given. Nothing is run."""
        self._build().verdict()
        if args or kwargs or not self.inputs:
            self._warm(self._bind(args, kwargs))
        return self

    async def prepare(self, /, *args: Any, **kwargs: Any) -> Self:
        """`compile`, off the event loop. A cancel is raised once the compile has ended."""
        return await self._off_the_loop(partial(self.compile, *args, **kwargs))

    def _warm(self, arguments: Arguments) -> None:
        self._build().warm(arguments)

    def _bind(self, args: Arguments, kwargs: dict[str, Any]) -> Arguments:
        if len(args) + len(kwargs) == self._arity:
            try:
                return (
                    (*args, *map(kwargs.__getitem__, self._names[len(args) :])) if kwargs else args
                )
            except KeyError:
                pass
        try:
            return super()._bind(args, kwargs)
        except TypeError as error:
            raise TypeError(f"{self.__name__}: {error}. Its inputs are {[*self._names]}.") from None

    def _load(self, arguments: Arguments) -> LoadedProgram:
        return (self._own_build or self._build()).loader.load(arguments)

    def _link(self) -> tuple[Code, inspect.Signature]:
        self._build().verdict()
        return self.code, self._signature

    def _self_contained(self) -> Code:
        """Code that is right for any arguments."""
        return self.code

    def _to_save(self) -> tuple[Code, Arguments]:
        """The code, and the values of its first parameters."""
        return self._link()[0], ()

    def save(self, path: str | os.PathLike[str]) -> list[str]:
        """Write a file for `anabranch.load`, with globals as they are now.

        A file holds no Python function. Gives the names of those to bind at load.
        """
        from anabranch.program.saved import Contents, binding_advice, write_program

        path = os.fspath(path)
        code, fixed = self._to_save()
        names = write_program(
            path, Contents(code, self._signature, self.inputs, self.outputs), fixed
        )
        declared = {name for name, op in code.kernels.items() if isinstance(op.kernel, OwnsOp)}
        if opaque := [name for name in names if name not in declared]:
            warnings.warn(
                f"{path!r} holds only the names of the opaque calls {opaque}.\n"
                f"  {binding_advice(path, names)}",
                stacklevel=2,
            )
        return names

    def __str__(self) -> str:
        return self._build().listing()

    def __repr__(self) -> str:
        return f"<Program {self.__name__}({', '.join(port.name for port in self.inputs)})>"


def _expect_program(program: Any, what: str) -> Program:
    if not isinstance(program, Program):
        raise TypeError(
            f"{what} must be a Program, not {type(program).__name__}.\n"
            "  For a jit function, pass function.compile(*arguments)."
        )
    return program


def verify(program: Program) -> Verdict:
    """Raise `ProgramError` if a program is invalid, and otherwise say whether it is proved.

    A proved program has no deadlock, no race and no read of an unset slot. An unproved one still
    runs, but without native code.
    """
    return _expect_program(program, "what is verified")._build().verdict()


def load(path: str | os.PathLike[str], kernels: Kernels | None = None) -> Program:
    """Read a saved program. `kernels` gives, by name, the functions that a file cannot hold."""
    from anabranch.program.saved import read_program

    path = os.fspath(path)
    program = Program.__new__(Program)
    program.__setstate__(read_program(path, kernels or {}))
    try:
        verify(program)
    except ProgramError as error:
        raise ProgramError(f"{path!r} is not a valid program: {error}") from None
    return program
