"""`GraphBuilder`: a program from data, with no Python source."""

import inspect
import sys
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from anabranch.api.programs import Program
from anabranch.errors import CompileError
from anabranch.graph.builder import Builder, OpLike
from anabranch.graph.checker import check_graph
from anabranch.graph.handles import Handle
from anabranch.graph.nodes import (
    Block,
    Call,
    Callee,
    Case,
    Constant,
    Graph,
    If,
    Node,
    Return,
    Value,
    While,
)
from anabranch.graph.shapes import probe
from anabranch.program.code import Port
from anabranch.source import Source

N = TypeVar("N", bound=Node)
DTypes = DTypeLike | Sequence[DTypeLike | None] | None
Arm = Callable[[], Any]


class GraphBuilder(Builder):
    """Builds a graph node by node. Its values take operators, methods and NumPy's functions.

    Each branch and loop body is a function that is called once, now, to add its nodes. It returns
    one value, a tuple of them, or None. A declared dtype casts what crosses that edge.
    """

    def __init__(self, name: str = "graph") -> None:
        super().__init__(name)
        self._ports: list[Port] = []
        self._finished = False
        self._callees: set[GraphBuilder] = set()

    def input(self, name: str, dtype: DTypeLike | None = None) -> Any:
        """Add a parameter. Its argument, or each array of a list, is cast to a declared dtype."""
        self._check_open()
        if self.block is not self.graph.body:
            raise _refusal(f"the input {name!r} is declared in a branch or loop", "Move it out.")
        self._ports.append(Port(name, None if dtype is None else np.dtype(dtype).name))
        return Handle(self, super().input(name, dtype))

    def constant(self, item: Any) -> Any:
        """Any object as a value, so that a value can index it, say."""
        return Handle(self, self.value(item))

    def value(self, item: Any) -> Value:
        if isinstance(item, Handle):
            return item._value
        if type(item) is slice:
            parts = [self.value(part) for part in (item.start, item.stop, item.step)]
        elif type(item) in (tuple, list):
            parts = [self.value(part) for part in item]
        elif type(item) is dict:
            parts = [self.value(part) for pair in item.items() for part in pair]
        else:
            return super().value(item)
        # A list or a dict is made anew on each run, since a run may change it or return it.
        if type(item) in (tuple, slice) and all(isinstance(part, Constant) for part in parts):
            inner = [part.value for part in parts if isinstance(part, Constant)]
            return Constant(value=tuple(inner) if type(item) is tuple else slice(*inner))
        maker = "slice" if type(item) is slice else f"make_{type(item).__name__}"
        return self.value(self.op(maker, *parts))

    def add(self, node: N) -> N:
        self._check_open()
        node.source = node.source or self.source or _users_line()
        return super().add(node)

    def op(self, op: OpLike, /, *operands: Any, **keywords: Any) -> Any:
        """Apply an op, given by name or as the function itself. Other callables are opaque."""
        return super().op(op, *operands, **keywords)

    def unpack(self, count: int, op: OpLike, /, *operands: Any, **keywords: Any) -> tuple[Any, ...]:
        """Apply an op whose result unpacks to `count` values (0 drops it, 1 keeps it whole)."""
        return self._handles(super().unpack(count, op, *operands, **keywords))

    def cond(
        self, condition: Any, then: Arm, otherwise: Arm = lambda: None, *, dtypes: DTypes = None
    ) -> Any:
        """`then() if condition else otherwise()`."""
        node = self.add(If(self.value(condition)))
        return self._join("cond", [(node.then, then), (node.otherwise, otherwise)], dtypes)

    def switch(
        self, index: Any, branches: Sequence[Arm], default: Arm | None = None, *,
        dtypes: DTypes = None,
    ) -> Any:  # fmt: skip
        """`branches[index]()`. Any other integer runs `default`, or raises `IndexError`."""
        if not branches:
            raise _refusal("switch has no branches", "Give it at least one.")
        node = self.add(Case(self.value(index), [[] for _ in branches]))
        arms = list(zip(node.branches, branches, strict=True))
        if default is not None:
            node.default = []
            arms.append((node.default, default))
        return self._join("switch", arms, dtypes)

    def while_loop(
        self, test: Callable[..., Any], body: Callable[..., Any], start: Any, *,
        dtypes: DTypes = None,
    ) -> Any:  # fmt: skip
        """`carry = start; while test(*carry): carry = body(*carry)`. Gives the last carry."""
        carry = self._variables(start, dtypes)
        self.assign(carry, _items(start))
        node = self.add(While())
        with self.inside(node.test):
            node.condition = self.value(test(*self._handles(carry)))
        with self.inside(node.body):
            self._assign_like(carry, body(*self._handles(carry)), start, "the body of while_loop")
        return self._shaped(carry, start)

    def scan(
        self, body: Callable[[Any, Any], Any], start: Any, xs: Any = None, *, length: Any = None,
        like: Any = None, dtypes: DTypes = None,
    ) -> tuple[Any, Any]:  # fmt: skip
        """`for x in xs: carry, y = body(carry, x)`. Gives the last carry, and each `y` stacked.

        With no trips, a stack is empty but has the shape and dtype that its `y` would have had.
        Where the graph cannot tell those, `like` gives an example of `y`.
        """
        if xs is None and length is None:
            raise _refusal("scan has neither `xs` nor `length`", "Give it one of them.")
        sequences = [self.constant(sequence) for sequence in _items(xs)]
        trips = self.op("scan_length", length, *sequences)
        carry, index = self._variables(start, dtypes), Value()
        self.assign([*carry, index], [*_items(start), 0])
        loop = While()
        with self.inside(loop.test):
            loop.condition = self.value(self.op("lt", index, trips))
        with self.inside(loop.body):
            rows = [self.value(sequence[index]) for sequence in sequences]
            first = len(loop.body)
            result = body(self._shaped(carry, start), self._shaped(rows, xs))
            if type(result) is not tuple or len(result) != 2:
                raise _refusal("the body of scan did not return a pair", "Return (carry, y).")
            following, ys = result
            _check_like(following, start, "the carry of scan")
            successors = [self.value(each) for each in _items(following)]
            outputs = [self.value(y) for y in _items(ys)]
            work = loop.body[first:]
        lists = [self.op("make_list") for _ in outputs]
        with self.inside(loop.body):
            for stack, output in zip(lists, outputs, strict=True):
                # A copy, since a later trip may write to the same array.
                self.unpack(0, ".append", stack, self.op("np.array", output))
            self.assign([*carry, index], [*successors, self.op("add", index, 1)])
        self.add(loop)

        def examples() -> Sequence[Any]:
            if like is not None:
                _check_like(like, ys, "`like`")
                return _items(like)
            stand_ins = self._stand_ins(carry, dict(zip(rows, sequences, strict=True)))
            carried = dict(zip(successors, carry, strict=True))
            return self._examples(work, outputs, stand_ins, carried)

        stacks = self.cond(
            trips,
            lambda: tuple(self.op("np.stack", stack) for stack in lists),
            lambda: tuple(self.op("empty_stack", example) for example in examples()),
        )
        return self._shaped(carry, start), self._shaped([*map(self.value, stacks)], ys)

    def _stand_ins(self, carry: list[Value], sequences: dict[Value, Any]) -> dict[Value, Value]:
        made = {each: self.op("stand_in", each) for each in carry}
        made |= {row: self.op("stand_in_row", sequence) for row, sequence in sequences.items()}
        return {value: self.value(stand_in) for value, stand_in in made.items()}

    def _examples(
        self, work: Block, outputs: list[Value], stand_ins: dict[Value, Value],
        carried: dict[Value, Value],
    ) -> list[Value]:  # fmt: skip
        """What the outputs of a scan that made no trips would have been like."""
        examples = []
        for position, output in enumerate(outputs):
            nodes, example = probe(work, output, stand_ins) or ([], carried.get(output))
            self.block += nodes
            examples.append(example or self.value(self.op("unknown_stack", position)))
        return examples

    def call(self, callee: "GraphBuilder | Callee", /, *arguments: Any, **keywords: Any) -> Any:
        """Run another builder's graph (or this one's), a Program or a jit function."""
        target: Graph | Callee
        if isinstance(callee, GraphBuilder):
            if keywords:
                raise _refusal("a builder's graph is called with keywords", "Pass them in order.")
            self._callees.add(callee)
            target = callee.graph
        elif not isinstance(callee, Callee):
            raise _refusal(
                f"call takes a GraphBuilder, a Program or a jit function, not {callee!r:.60}",
                "Apply any other function with op.",
            )
        else:
            target, arguments = _bind(callee, arguments, keywords)
        node = Call(target, tuple(map(self.value, arguments)), Value())
        return Handle(self, self.add(node).output)

    def returns(self, *results: Any) -> None:
        """End the graph. Several results are returned as a tuple."""
        if self.block is not self.graph.body:
            raise _refusal("returns is called in a branch or loop", "Return from that function.")
        self.add(Return(self.value(results[0] if len(results) == 1 else results or None)))
        self._finished = True

    def build(self, *results: Any) -> Program:
        """Check and compile the graph. Any `results` are first passed to `returns`."""
        if results or not self._finished:
            self.returns(*results)
        builders = [self]
        for builder in builders:
            if not builder._finished:
                raise _refusal(
                    f"the graph {builder.graph.name!r} is called, but has no result",
                    "Call its returns(...) before building.",
                )
            builders += builder._callees.difference(builders)
        if len({port.name for port in self._ports}) < len(self._ports):
            raise _refusal("two inputs have the same name", "Give each a name of its own.")
        check_graph(self.graph)
        return Program.from_graph(self.graph, self._ports)

    def _check_open(self) -> None:
        if self._finished:
            raise _refusal(f"the graph {self.graph.name!r} has ended", "Start a new GraphBuilder.")

    def _join(self, kind: str, arms: Sequence[tuple[Block, Arm]], dtypes: DTypes) -> Any:
        results: list[Value] = []
        model = None
        for number, (block, arm) in enumerate(arms):
            with self.inside(block):
                returned = arm()
                if number == 0:
                    model, results = returned, self._variables(returned, dtypes)
                self._assign_like(results, returned, model, f"branch {number} of {kind}")
        return self._shaped(results, model)

    def _variables(self, model: Any, dtypes: DTypes) -> list[Value]:
        count = len(_items(model))
        declared: list[Any] = [*dtypes] if isinstance(dtypes, tuple | list) else [dtypes] * count
        if len(declared) != count:
            raise _refusal(
                f"{len(declared)} dtypes are declared for {_describe(model)}",
                "Declare one for each, or None for any that keeps its own.",
            )
        return [Value(dtype=None if each is None else np.dtype(each)) for each in declared]

    def _assign_like(self, targets: list[Value], returned: Any, model: Any, what: str) -> None:
        _check_like(returned, model, what)
        self.assign(targets, _items(returned))

    def _handles(self, values: Sequence[Value]) -> tuple[Handle, ...]:
        return tuple(Handle(self, value) for value in values)

    def _shaped(self, values: Sequence[Value], model: Any) -> Any:
        handles = self._handles(values)
        return handles if type(model) is tuple else handles[0] if handles else None


def _items(group: Any) -> tuple[Any, ...]:
    return group if type(group) is tuple else () if group is None else (group,)


def _describe(group: Any) -> str:
    if type(group) is tuple:
        return f"a tuple of {len(group)}"
    return "nothing" if group is None else "one value"


def _check_like(group: Any, model: Any, what: str) -> None:
    if _describe(group) != _describe(model):
        raise _refusal(
            f"{what} gives {_describe(group)} where {_describe(model)} is expected",
            "Give the same number of values on every path.",
        )


def _bind(
    callee: Callee, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Graph | Callee, tuple[Any, ...]]:
    function: Any = callee._function
    if isinstance(function, MethodType):
        arguments, function = (function.__self__, *arguments), function.__func__
    signature = inspect.signature(function, follow_wrapped=False) if function else callee._link()[1]
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise _refusal(f"cannot call this: {error}", f"It takes {signature}.") from None
    bound.apply_defaults()
    arguments = tuple(bound.arguments.values())
    if function is None:
        return callee, arguments
    from anabranch.frontend import capture

    # With no examples nothing is inlined from an argument, so the graph is right for any.
    return capture(function, (None,) * len(arguments)).graph, arguments


def _users_line() -> Source:
    frame = sys._getframe(1)
    ours = ("anabranch", "numpy")
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ours:
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def _refusal(fault: str, advice: str) -> CompileError:
    return CompileError(f"{_users_line()}: {fault}.\n  {advice}")
