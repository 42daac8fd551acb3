"""The state of a capture, and the builder through which syntax becomes nodes."""

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from anabranch.errors import CompileError
from anabranch.frontend.definitions import Definition, refusal
from anabranch.frontend.guards import Guards, Hint
from anabranch.frontend.scopes import Names
from anabranch.frontend.sightings import Sightings
from anabranch.gil import breathe
from anabranch.graph.builder import Builder
from anabranch.graph.nodes import (
    Block,
    Break,
    Constant,
    Continue,
    Graph,
    Node,
    Return,
    Scope,
    Value,
    While,
    blocks_of,
)
from anabranch.ops import UNBOUND
from anabranch.source import Source

#: How deep statements and expressions may nest. Chains of operators and of `elif` count once.
MAX_NESTING = 64
#: What the `Return` after a raising op returns. It is there to show that the path ends.
NEVER = Constant(value=None)
#: What a local starts as. Unlike that of a `del`, the assignment goes if nothing checks for it.
NOT_YET_BOUND = Constant(value=UNBOUND)

Rule = TypeVar("Rule", bound=Callable[..., Any])
_RULES: dict[type, Callable[["Lowering", Any], Any]] = {}


def lowers(*kinds: type) -> Callable[[Rule], Rule]:
    """Register the rule for some kinds of statement or expression."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


class Findings:
    """What earlier attempts learnt too late: that a closure escapes, or a name is rebound.

    An attempt assumes the best. If it learns what it had denied, it is `stale` and is done again.
    """

    def __init__(self) -> None:
        self._known: set[Hashable] = set()
        self._denied: set[Hashable] = set()
        self.stale = False

    def restart(self) -> None:
        self._denied.clear()
        self.stale = False

    def knows(self, *finding: Hashable) -> bool:
        if finding not in self._known:
            self._denied.add(finding)
        return finding in self._known

    def learn(self, *finding: Hashable) -> None:
        self._known.add(finding)
        self.stale |= finding in self._denied


@dataclass(eq=False)
class Attempt:
    """What the graphs of one attempt at a capture share."""

    findings: Findings
    #: The package of the captured function: its helpers are inlined even if it is installed.
    package: str
    #: The captured function is `async def`, so calls may need the caller's event loop.
    on_loop: bool
    guards: Guards = field(default_factory=Guards)
    shared: dict[Hashable, Graph] = field(default_factory=dict)
    #: Shared graphs that have been called and are still to be built.
    pending: list[Callable[[], None]] = field(default_factory=list)
    functions: dict[int, Hint] = field(default_factory=dict)
    facts: dict[Value, "Fact"] = field(default_factory=dict)
    sightings: Sightings = field(default_factory=Sightings)
    inlined_nodes: int = 0


@dataclass(eq=False)
class Variable:
    name: str
    #: None if it lives only in its cell.
    slot: Value | None
    cell: Value | None = None
    #: The scope that it is a local of, if that is part of this graph.
    owner: "Environment | None" = None
    #: Bound in one place, so that what is known of that value holds for the variable.
    single: bool = False
    #: May be rebound in the middle of an expression.
    volatile: bool = False
    #: Its cell is known to have contents.
    filled: bool = False
    alias: Value | None = None
    #: What is known of the contents of its cell.
    fact: "Fact | None" = None
    was_read: bool = False
    #: It may hold an object with a finaliser.
    holds_object: bool = False


@dataclass(eq=False)
class Environment:
    """The variables of one function call or comprehension."""

    node: ast.AST | None
    names: Names
    parent: "Environment | None"
    variables: dict[str, Variable] = field(default_factory=dict)

    def find(self, name: str) -> Variable | None:
        scope: Environment | None = self
        while scope and name not in scope.names.declared_global:
            if name in scope.variables:
                return scope.variables[name]
            scope = scope.parent
        return None


@dataclass(eq=False)
class Frame:
    """One function, being the graph itself or inlined in it."""

    definition: Definition
    namespace: dict[str, Any]
    builtins: dict[str, Any]
    parent: "Frame | None" = None
    caller: Source | None = None
    #: For an inlined function: what a `return` leaves, and where it puts its value.
    exit: Scope | None = None
    result: Value = field(default_factory=Value)
    #: The loops around this point, each with what `break` leaves.
    loops: list[tuple[While, While | Scope]] = field(default_factory=list)


@dataclass(eq=False)
class LocalFunction:
    """A `def` or `lambda` inside the captured code. Unless `real`, no function object is made."""

    definition: Definition
    frame: Frame
    environment: Environment
    defaults: dict[str, Value]
    graph: Graph
    real: bool


@dataclass(eq=False)
class Bound:
    """A method with its receiver."""

    function: Value
    receiver: Value


@dataclass(eq=False)
class RunSync:
    """The `run_sync` of a jit function or a Program."""

    callee: Value


@dataclass(eq=False)
class Super:
    after: type
    receiver: Value


@dataclass(eq=False)
class Exact:
    """An instance of just this class."""

    kind: type


@dataclass(eq=False)
class Items:
    """The `*args` of an inlined call."""

    values: Sequence[Value]


@dataclass(eq=False)
class Named:
    """The `**kwargs` of an inlined call, where it is only passed on."""

    values: Mapping[str, Value]


Fact = Hint | LocalFunction | Bound | RunSync | Super | Exact | Items | Named


class Lowering(Builder):
    """Builds one graph."""

    frame: Frame
    environment: Environment

    def __init__(self, attempt: Attempt, graph: Graph) -> None:
        super().__init__()
        self.graph, self.block = graph, graph.body
        self.attempt, self.guards, self.findings = attempt, attempt.guards, attempt.findings
        self.facts = attempt.facts
        self.depth = 0
        #: The exception being handled. In a `finally` block it may be None at run time.
        self.handling: Value | None = None
        #: Reads that the guards make safe and constant for a whole run. They go first, if used.
        self.prologue: Block = []
        self.invariants: set[Value] = set()
        self._derived: dict[Hashable, Value] = {}
        #: Slots that only record whether a variable with an alias has been bound.
        self.markers: set[Value] = set()

    def expression(self, node: ast.expr) -> Value:
        value: Value = self._lower(node)
        return value

    def statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            if self.ended:
                break
            self._lower(node)

    def _lower(self, node: ast.expr | ast.stmt) -> Any:
        with self.at(node):
            if type(node) not in _RULES:
                raise self.refuse(
                    f"a {type(node).__name__} node cannot be compiled",
                    "Move it into a helper function, which will run as ordinary Python",
                )
            return _RULES[type(node)](self, node)

    @contextmanager
    def at(self, node: ast.expr | ast.stmt | ast.pattern | ast.ExceptHandler) -> Iterator[None]:
        """Go one level deeper, and put new nodes down to the line of `node`."""
        breathe()
        outer = self.source
        self.locate(node)
        self.depth += 1
        try:
            if self.depth > MAX_NESTING:
                raise self.refuse(
                    f"the code nests more than {MAX_NESTING} levels deep",
                    "Give the inner parts names, or move them into a helper function",
                )
            yield
        finally:
            self.depth -= 1
            self.source = outer

    def locate(self, node: ast.expr | ast.stmt | ast.pattern | ast.ExceptHandler) -> None:
        named = node.func if isinstance(node, ast.Call) else node
        line = (named.end_lineno if isinstance(named, ast.Attribute) else None) or node.lineno
        code = self.frame.definition.code
        self.source = Source(code.co_filename, line, code.co_name, self.frame.caller)

    def refuse(self, problem: str, remedy: str) -> CompileError:
        assert self.source
        return refusal(self.source.file, self.source.line, problem, remedy)

    @property
    def ended(self) -> bool:
        return bool(self.block) and isinstance(self.block[-1], Break | Continue | Return)

    def jump(self, node: Break | Continue | Return) -> None:
        if not self.ended:
            self.add(node)

    def throw(self, op: str, *operands: Any) -> None:
        """Apply an op that always raises."""
        self.do(op, *operands)
        self.add(Return(NEVER))

    def do(self, op: str, *operands: Any) -> None:
        self.unpack(0, op, *operands)

    def value(self, item: Any) -> Value:
        fact = self.facts.get(item) if isinstance(item, Value) else None
        if isinstance(fact, LocalFunction) and not fact.real:
            self.findings.learn("escapes", fact.definition.node)
        return super().value(item)

    def temporary(self, item: Any) -> Value:
        """A new value that starts as `item`, and may be assigned again."""
        value = Value()
        self.assign([value], [item])
        return value

    def dictionary(self, named: Mapping[str, Value]) -> Value:
        return self.op("make_dict", *(part for pair in named.items() for part in pair))

    def snapshot(self, value: Value) -> Value:
        """`value` as it is now, even if it is a variable that is rebound later."""
        return value if value.name is None or value in self.invariants else self.temporary(value)

    def hint(self, value: Value) -> Hint | None:
        if isinstance(value, Constant):
            return Hint(self.guards.name(value.value), value.value)
        fact = self.facts.get(value)
        return fact if isinstance(fact, Hint) else None

    def declare(self, value: Value) -> Value:
        """Set a value at the start, for one that is set when read but not provably so."""
        with self.inside(self.prologue):
            self.assign([value], [None])
        return value

    def derive(self, op: str, value: Value, key: str | int) -> Value:
        """A part of `value` that is always there and never changes: read it once, if possible."""
        if not isinstance(value, Constant) and value not in self.invariants:
            return self.op(op, value, key)
        memo = (op, id(value.value) if isinstance(value, Constant) else value, key)
        if memo not in self._derived:
            with self.inside(self.prologue):
                self._derived[memo] = self.op(op, value, key)
            self.invariants.add(self._derived[memo])
        return self._derived[memo]

    def part(self, value: Value, hint: Hint, key: str | int) -> Value:
        """`derive` an attribute or an item of a hinted object, with a hint of its own."""
        if isinstance(key, str):
            found = self.derive("getattr", value, key)
            self.facts.setdefault(found, Hint(f"{hint.path}.{key}", getattr(hint.seen, key)))
        else:
            found = self.derive("getitem", value, key)
            self.facts.setdefault(found, Hint(f"{hint.path}[{key}]", hint.seen[key]))
        return found

    @contextmanager
    def scope(self) -> Iterator[Scope]:
        """A block that `Break` can leave. If nothing does, its nodes go in without it."""
        scope = Scope(source=self.source)
        with self.inside(scope.body):
            yield scope
        self.close(scope)

    def close(self, scope: Scope) -> None:
        if scope.body and isinstance(last := scope.body[-1], Break) and last.target is scope:
            scope.body.pop()
        if any(isinstance(node, Break) and node.target is scope for node in walk(scope.body)):
            self.add(scope)
        else:
            self.block += scope.body


def walk(block: Block) -> Iterator[Node]:
    pending = [block]
    while pending:
        breathe()
        for node in pending.pop():
            yield node
            pending += blocks_of(node)
