"""Nodes to tasks, and values to slots."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from anabranch.compiler import signals
from anabranch.compiler.labels import LABEL_MAKERS
from anabranch.compiler.linker import Linker
from anabranch.gil import breathe
from anabranch.graph import nodes
from anabranch.program import tasks
from anabranch.program.code import Function
from anabranch.source import Source


class Lowering:
    """Lowers one graph."""

    def __init__(self, linker: Linker) -> None:
        self.linker = linker
        self.streams: list[list[tasks.AnyTask]] = [[]]
        self.stream = self.streams[0]
        self.constants: dict[str, Any] = {}
        #: The slots of the user's own variables.
        self.variables: set[str] = set()
        #: The slots that stream assignment frees by itself.
        self.released: set[str] = set()
        self.source: Source | None = None
        self.on_error: str | None = None
        self.loop_depth = 0
        self.break_labels: dict[nodes.Node, str] = {}
        self.continue_labels: dict[nodes.Node, str] = {}
        self._slots: dict[object, str] = {}
        self._events: dict[signals.Record, str] = {}
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def function(self, name: str, graph: nodes.Graph) -> Function:
        parameters = self.slots(graph.inputs)
        # Label makers yield their blocks, so that deep nesting needs no deep recursion.
        stack = [self._block(graph.body)]
        while stack:
            block = next(stack[-1], None)
            if block is None:
                stack.pop()
            else:
                stack.append(self._block(block))
        if self.reachable:
            self.add(tasks.Return)
        return Function(name, parameters, [tasks.Stream(s) for s in self.streams], self.constants)

    @property
    def reachable(self) -> bool:
        """Whether the last task may go on to the next."""
        return not (self.stream and isinstance(self.stream[-1], tasks.LabelGoto | tasks.Return))

    def add(self, kind: type[tasks.AnyTask], *fields: Any, **named: Any) -> None:
        self.stream.append(kind(*fields, source=self.source, on_error=self.on_error, **named))

    def goto(self, label: str) -> None:
        if self.reachable:
            self.add(tasks.LabelGoto, label)

    def fresh(self, prefix: str) -> str:
        """A name for a label, an event or a slot that nothing has yet."""
        while (name := f"{prefix}{self._counts[prefix]}") in self._taken:
            self._counts[prefix] += 1
        self._taken.add(name)
        return name

    def slots(self, values: Iterable[nodes.Value]) -> tuple[str, ...]:
        return tuple(map(self.slot, values))

    def slot(self, value: nodes.Value) -> str:
        if isinstance(value, nodes.Constant):
            return self.constant(value.value)
        if value not in self._slots:
            if not value.name:
                self._slots[value] = self.fresh("")
            else:
                name = self.fresh(f"{value.name}.") if value.name in self._taken else value.name
                self._slots[value] = name
                self._taken.add(name)
                self.variables.add(name)
        return self._slots[value]

    def constant(self, value: Any) -> str:
        # By repr, since 0.0 equals -0.0.
        small = type(value) in (float, str) or (type(value) is int and value.bit_length() < 64)
        key = repr(value) if small else id(value)
        if key not in self._slots:
            self._slots[key] = self.fresh("#")
            self.constants[self._slots[key]] = value
        return self._slots[key]

    def _block(self, block: nodes.Block) -> Iterator[nodes.Block]:
        for node in block:
            breathe()
            source = self.source = node.source or self.source
            if make_labels := LABEL_MAKERS.get(type(node)):
                for inner in make_labels(self, node):
                    yield inner
                    self.source = source
            elif isinstance(node, signals.Activate):
                yield from self._side_stream(node)
            else:
                self._simple(node)

    def _side_stream(self, node: signals.Activate) -> Iterator[nodes.Block]:
        self.add(tasks.StreamActive, len(self.streams))
        parent = self.stream, self.on_error
        # A side stream's error is raised in its parent, at the next wait.
        self.stream, self.on_error = [], None
        self.streams.append(self.stream)
        yield node.body
        self.stream, self.on_error = parent

    def _event(self, record: signals.Record) -> str:
        if record not in self._events:
            self._events[record] = self.fresh("e")
        return self._events[record]

    def _simple(self, node: nodes.Node) -> None:
        match node:
            case nodes.Apply():
                operands = self.slots(node.inputs), self.slots(node.outputs), node.keywords
                if isinstance(node, nodes.Host):
                    self.add(tasks.Host, self.linker.op_name(node.op), *operands, node.awaits)
                else:
                    self.add(tasks.Kernel, self.linker.op_name(node.op), *operands)
            case nodes.Assign():
                # The last assignment to a target wins, as in `a, a = 1, 2`.
                pairs = dict(zip(node.targets, node.sources, strict=True))
                casts = {self.slot(t): t.dtype.name for t in pairs if t.dtype is not None}
                if pairs:
                    self.add(
                        tasks.Identity, self.slots(pairs.values()), self.slots(pairs), (), casts
                    )
            case nodes.Break():
                self.goto(self.break_labels[node.target])
            case nodes.Continue():
                self.goto(self.continue_labels[node.target])
            case nodes.Return():
                self.add(tasks.Return, self.slot(node.value))
            case nodes.Emit():
                self.add(tasks.Emit, self.slot(node.value))
            case nodes.Call():
                name = self.linker.function_name(node.callee)
                self.add(tasks.Call, name, self.slots(node.inputs), self.slot(node.output))
            case signals.Record():
                self.add(tasks.EventRecord, self._event(node))
            case signals.Wait():
                self.add(tasks.EventWait, self._event(node.record))
            case signals.Release():
                if slots := self.slots(node.values):
                    self.released.update(slots)
                    self.add(tasks.Free, slots)
            case _:
                raise TypeError(f"no lowering for {type(node).__name__}")
