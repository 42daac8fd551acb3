"""`raise`, `assert`, `try` and `with`."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from anabranch.frontend.context import NEVER, Lowering, lowers, walk
from anabranch.frontend.flow import Action, branch, choose, identical, leave_if
from anabranch.frontend.inlining import Use
from anabranch.frontend.invoking import call_opaque, loop_test
from anabranch.frontend.targets import assign_to
from anabranch.frontend.variables import delete, store
from anabranch.graph.nodes import (
    Block,
    Break,
    Case,
    Continue,
    Node,
    Return,
    Scope,
    Try,
    Value,
    blocks_of,
)


@lowers(ast.Raise)
def _raise(cx: Lowering, node: ast.Raise) -> None:
    if node.exc is None:
        cx.throw("reraise", cx.handling)
    else:
        cx.throw("raise", *(cx.expression(part) for part in (node.exc, node.cause) if part))


@lowers(ast.Assert)
def _assert(cx: Lowering, node: ast.Assert) -> None:
    def fail() -> None:
        message = [cx.expression(node.msg)] if node.msg else []
        cx.throw("raise", cx.op("assertion_error", *message))

    if __debug__:
        choose(cx, [(node.test, lambda: None)], fail)


@contextmanager
def _handling(cx: Lowering, error: Value, *, maybe: bool = False) -> Iterator[None]:
    """Code that runs while `error` is being handled. `maybe`: it is None if there was none."""
    outer = cx.handling
    cx.handling = error
    if maybe and outer:
        current = cx.handling = cx.temporary(error)
        branch(cx, identical(cx, error, cx.value(None)), partial(cx.assign, [current], [outer]))
    guarded = cx.add(Try(Value()))
    try:
        with cx.inside(guarded.body):
            yield
    finally:
        cx.handling = outer
    with cx.inside(guarded.handler):
        cx.throw("reraise", cx.op("chain_context", guarded.error, error))


@contextmanager
def _catching(cx: Lowering, guarded: Try) -> Iterator[None]:
    with cx.inside(guarded.handler):
        if cx.handling:
            cx.do("chain_context", guarded.error, cx.handling)
        yield


class _Detour:
    """Sends the jumps out of a block through cleanup code, which is built only once."""

    def __init__(self, cx: Lowering, guarded: Try) -> None:
        self.cx, self.scope = cx, Scope([guarded], source=cx.source)
        self.reason, self.returned = Value(), Value()
        self.jumps: dict[object, Node] = {}
        self.inner = set(walk(self.scope.body))
        self._divert(self.scope.body)
        if self.jumps:
            cx.declare(self.returned)
            cx.declare(cx.frame.result)
            for block in (guarded.body, guarded.handler):
                with cx.inside(block):
                    cx.assign([self.reason], [0])
        cx.close(self.scope)

    def _divert(self, block: Block) -> None:
        cx, nodes = self.cx, block[:]
        block.clear()
        for node in nodes:
            for nested in blocks_of(node):
                self._divert(nested)
            with cx.inside(block):
                if isinstance(node, Return) and node.value is not NEVER:
                    cx.assign([self.returned], [node.value])
                    self._leave(Return, Return(self.returned, source=node.source))
                elif isinstance(node, Break | Continue) and node.target not in self.inner:
                    self._leave((type(node), node.target), node)
                else:
                    block.append(node)

    def _leave(self, key: object, jump: Node) -> None:
        self.jumps.setdefault(key, jump)
        self.cx.assign([self.reason], [list(self.jumps).index(key) + 1])
        self.cx.add(Break(self.scope))

    def resume(self) -> None:
        if self.jumps:
            self.cx.add(Case(self.reason, [[], *([jump] for jump in self.jumps.values())]))


def _protect(cx: Lowering, body: Action, on_error: Callable[[Value], object]) -> _Detour:
    """Run `body`. What is built next runs however it ends, up to the detour's `resume`."""
    guarded = Try(Value(), source=cx.source)
    with cx.inside(guarded.body):
        body()
    with _catching(cx, guarded):
        on_error(guarded.error)
    return _Detour(cx, guarded)


def _finally(cx: Lowering, body: Action, cleanup: Action) -> None:
    pending = cx.temporary(None)
    detour = _protect(cx, body, lambda error: cx.assign([pending], [error]))
    with _handling(cx, pending, maybe=True):
        cleanup()
    branch(cx, identical(cx, pending, cx.value(None)), None, partial(cx.throw, "reraise", pending))
    detour.resume()


@lowers(ast.Try, ast.TryStar)
def _try(cx: Lowering, node: ast.Try | ast.TryStar) -> None:
    body = partial(_try_except, cx, node) if node.handlers else partial(cx.statements, node.body)
    if node.finalbody:
        _finally(cx, body, partial(cx.statements, node.finalbody))
    else:
        body()


def _try_except(cx: Lowering, node: ast.Try | ast.TryStar) -> None:
    with cx.scope() as done:
        guarded = cx.add(Try(Value()))
        with cx.inside(guarded.body):
            cx.statements(node.body)
        with _catching(cx, guarded):
            if isinstance(node, ast.TryStar):
                _group_clauses(cx, node.handlers, guarded.error)
                cx.add(Break(done))
            else:
                with _handling(cx, guarded.error):
                    _clauses(cx, node.handlers, guarded.error, done)
                cx.throw("reraise", guarded.error)
        cx.statements(node.orelse)


def _clauses(cx: Lowering, clauses: Sequence[ast.ExceptHandler], error: Value, done: Scope) -> None:
    for clause in clauses:
        with cx.at(clause), cx.scope() as skipped:
            if clause.type:
                matches = cx.op("exception_matches", error, cx.expression(clause.type))
                leave_if(cx, matches, False, skipped)
            _clause_body(cx, clause, error)
            cx.jump(Break(done))


def _clause_body(cx: Lowering, clause: ast.ExceptHandler, error: Value) -> None:
    name = clause.name
    if name is None:
        cx.statements(clause.body)
        return

    def forget() -> None:
        store(cx, name, cx.value(None))
        delete(cx, name)

    def forget_and_raise(raised: Value) -> None:
        forget()
        cx.throw("reraise", raised)

    store(cx, name, error)
    detour = _protect(cx, partial(cx.statements, clause.body), forget_and_raise)
    forget()
    detour.resume()


def _group_clauses(cx: Lowering, clauses: Sequence[ast.ExceptHandler], error: Value) -> None:
    rest, raised = cx.temporary(error), cx.op("make_list")
    for clause in clauses:
        assert clause.type
        with cx.at(clause), cx.scope() as skipped:
            share, left = cx.unpack(2, "split_group", rest, cx.expression(clause.type))
            cx.assign([rest], [left])
            leave_if(cx, identical(cx, share, cx.value(None)), True, skipped)
            guarded = cx.add(Try(Value()))
            with cx.inside(guarded.body), _handling(cx, share):
                _clause_body(cx, clause, share)
            with cx.inside(guarded.handler):
                cx.do(".append", raised, cx.op("make_tuple", share, guarded.error))
    cx.do("finish_group", error, rest, raised)


@lowers(ast.With, ast.AsyncWith)
def _with(cx: Lowering, node: ast.With | ast.AsyncWith, at: int = 0) -> None:
    item, asynchronous = node.items[at], isinstance(node, ast.AsyncWith)
    manager = cx.expression(item.context_expr)
    enter, leave = cx.unpack(2, "context_methods", manager, asynchronous)
    # Both ends of the block have to run in the same place.
    on_loop = None if asynchronous else loop_test(cx, enter)
    call = partial(call_opaque, cx, use=Use.AWAIT if asynchronous else Use.PLAIN, on_loop=on_loop)
    left = cx.temporary(False)

    def body() -> None:
        if item.optional_vars:
            assign_to(cx, item.optional_vars, entered)
        if at + 1 == len(node.items):
            cx.statements(node.body)
        else:
            with cx.at(node):
                _with(cx, node, at + 1)

    def on_error(error: Value) -> None:
        with _handling(cx, error):
            suppressed = call(leave, cx.unpack(3, "exception_info", error))
        branch(cx, suppressed, None, partial(cx.throw, "reraise", error))
        cx.assign([left], [True])

    entered = call(enter, [])
    detour = _protect(cx, body, on_error)
    branch(cx, left, None, partial(call, leave, [None, None, None]))
    detour.resume()
