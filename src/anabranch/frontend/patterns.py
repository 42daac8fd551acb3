"""`match` statements."""

import ast
from collections.abc import Sequence
from functools import partial

from anabranch.frontend.context import Lowering, lowers
from anabranch.frontend.flow import branch, identical, leave_if, leave_when
from anabranch.frontend.targets import pack, unpack
from anabranch.frontend.variables import store
from anabranch.graph.nodes import Break, Case, Scope, Value

#: The names that a pattern captures. They are bound only once all of it has matched.
Captures = dict[str, Value]


@lowers(ast.Match)
def _match(cx: Lowering, node: ast.Match) -> None:
    subject = cx.snapshot(cx.expression(node.subject))
    *leading, last = node.cases
    match last:
        case ast.match_case(pattern=ast.MatchAs(pattern=None, name=None), guard=None):
            numbered, default = leading, last.body
        case _:
            numbered, default = node.cases, []
    if numbered and all(case.guard is None and _integers(case.pattern) for case in numbered):
        _switch(cx, subject, numbered, default)
        return
    with cx.scope() as done:
        for case in node.cases:
            with cx.scope() as failed:
                captures: Captures = {}
                _test(cx, case.pattern, subject, failed, captures)
                for name, value in captures.items():
                    store(cx, name, value)
                if case.guard:
                    leave_when(cx, case.guard, False, failed)
                cx.statements(case.body)
                cx.jump(Break(done))


def _integers(pattern: ast.pattern) -> list[ast.expr]:
    """The literals of a pattern that is nothing but integers."""
    literals = []
    for option in pattern.patterns if isinstance(pattern, ast.MatchOr) else [pattern]:
        match option:
            case ast.MatchValue(ast.Constant(int()) | ast.UnaryOp(operand=ast.Constant(int()))):
                literals.append(option.value)
            case _:
                return []
    return literals


def _switch(
    cx: Lowering, subject: Value, cases: Sequence[ast.match_case], default: Sequence[ast.stmt]
) -> None:
    index = Value()

    def pick(number: int) -> None:
        cx.assign([index], [number])
        cx.add(Break(picked))

    # Comparing, rather than indexing by the subject, is right for 1.0 and for arrays too.
    with cx.scope() as picked:
        for number, case in enumerate(cases):
            with cx.at(case.pattern):
                for literal in _integers(case.pattern):
                    branch(cx, cx.op("eq", subject, cx.expression(literal)), partial(pick, number))
        pick(len(cases))
    switch = cx.add(Case(index))
    for body in (*(case.body for case in cases), default):
        switch.branches.append([])
        with cx.inside(switch.branches[-1]):
            cx.statements(body)


def _test(
    cx: Lowering, pattern: ast.pattern, subject: Value, failed: Scope, captures: Captures
) -> None:
    """Leave `failed` unless `subject` matches."""

    def capture(name: str | None, value: Value) -> None:
        if name:
            cx.assign([captures.setdefault(name, Value())], [value])

    def each(patterns: Sequence[ast.pattern], values: Sequence[Value]) -> None:
        for inner, value in zip(patterns, values, strict=False):
            _test(cx, inner, value, failed, captures)

    def parts(found: Value, count: int) -> Sequence[Value]:
        leave_if(cx, identical(cx, found, cx.value(None)), True, failed)
        return [cx.op("getitem", found, at) for at in range(count)]

    with cx.at(pattern):
        match pattern:
            case ast.MatchValue():
                leave_if(cx, cx.op("eq", subject, cx.expression(pattern.value)), False, failed)
            case ast.MatchSingleton():
                leave_if(cx, identical(cx, subject, cx.value(pattern.value)), False, failed)
            case ast.MatchStar():
                capture(pattern.name, subject)
            case ast.MatchAs():
                each([pattern.pattern] if pattern.pattern else [], [subject])
                capture(pattern.name, subject)
            case ast.MatchOr():
                with cx.scope() as matched:
                    for option in pattern.patterns[:-1]:
                        with cx.scope() as next_option:
                            _test(cx, option, subject, next_option, captures)
                            cx.jump(Break(matched))
                    each(pattern.patterns[-1:], [subject])
            case ast.MatchSequence():
                inner, count = pattern.patterns, len(pattern.patterns)
                star = next((i for i, p in enumerate(inner) if isinstance(p, ast.MatchStar)), None)
                fits = cx.op("match_sequence", subject, count, star is not None)
                leave_if(cx, fits, False, failed)
                each(inner, unpack(cx, subject, count, star))
            case ast.MatchMapping():
                keys = pack(cx, [cx.expression(key) for key in pattern.keys])
                found = cx.op("match_mapping", subject, keys, bool(pattern.rest))
                values = parts(found, len(pattern.keys) + bool(pattern.rest))
                each(pattern.patterns, values)
                if pattern.rest:
                    capture(pattern.rest, values[-1])
            case ast.MatchClass():
                kind, inner = cx.expression(pattern.cls), pattern.patterns + pattern.kwd_patterns
                names = tuple(pattern.kwd_attrs)
                found = cx.op("match_class", subject, kind, len(pattern.patterns), names)
                each(inner, parts(found, len(inner)))
