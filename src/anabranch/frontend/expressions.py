"""Operators, subscripts, displays and formatted strings."""

import ast

from anabranch.frontend.calls import gather
from anabranch.frontend.context import Lowering, lowers
from anabranch.frontend.flow import known_truth
from anabranch.frontend.targets import pack
from anabranch.frontend.variables import store
from anabranch.graph.nodes import Constant, Value
from anabranch.ops import OPS

OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not",
}  # fmt: skip
_CONVERSIONS = {ord("s"): "str", ord("r"): "repr", ord("a"): "ascii"}


@lowers(ast.Constant)
def _constant(cx: Lowering, node: ast.Constant) -> Value:
    return cx.value(node.value)


@lowers(ast.BinOp)
def _binary(cx: Lowering, node: ast.BinOp) -> Value:
    # A long sum or a polynomial is a deep tree, so this keeps its own stack.
    pending: list[tuple[ast.expr, bool]] = [(node, False)]
    values: list[Value] = []
    while pending:
        part, ready = pending.pop()
        if not isinstance(part, ast.BinOp):
            values.append(cx.expression(part))
        elif ready:
            cx.locate(part)
            values[-2:] = [cx.op(OPERATORS[type(part.op)], *values[-2:])]
        else:
            pending += [(part, True), (part.right, False), (part.left, False)]
    return values[0]


@lowers(ast.UnaryOp)
def _unary(cx: Lowering, node: ast.UnaryOp) -> Value:
    name, operand = OPERATORS[type(node.op)], cx.expression(node.operand)
    if name == "not" and (truth := known_truth(operand)) is not None:
        return cx.value(not truth)
    numbers = (int,) if name == "invert" else (int, float, complex)
    if isinstance(operand, Constant) and type(operand.value) in numbers:
        return cx.value(OPS[name].kernel(operand.value))
    return cx.op(name, operand)


@lowers(ast.NamedExpr)
def _walrus(cx: Lowering, node: ast.NamedExpr) -> Value:
    value = cx.expression(node.value)
    store(cx, node.target.id, value)
    return value


@lowers(ast.Subscript)
def _subscript(cx: Lowering, node: ast.Subscript) -> Value:
    return cx.op("getitem", cx.expression(node.value), cx.expression(node.slice))


@lowers(ast.Slice)
def _slice(cx: Lowering, node: ast.Slice) -> Value:
    written = (node.lower, node.upper, node.step)
    parts = [cx.expression(part) if part else cx.value(None) for part in written]
    fixed = [part.value for part in parts if isinstance(part, Constant)]
    return cx.value(slice(*fixed)) if len(fixed) == 3 else cx.op("slice", *parts)


@lowers(ast.Tuple)
def _tuple(cx: Lowering, node: ast.Tuple) -> Value:
    items = gather(cx, node.elts)
    return cx.op("tuple", items) if isinstance(items, Value) else pack(cx, [*items])


@lowers(ast.List)
def _list(cx: Lowering, node: ast.List) -> Value:
    items = gather(cx, node.elts)
    return items if isinstance(items, Value) else cx.op("make_list", *items)


@lowers(ast.Set)
def _set(cx: Lowering, node: ast.Set) -> Value:
    items = gather(cx, node.elts)
    return cx.op("set", items) if isinstance(items, Value) else cx.op("make_set", *items)


@lowers(ast.Dict)
def _dict(cx: Lowering, node: ast.Dict) -> Value:
    pairs = list(zip(node.keys, node.values, strict=True))
    plain = node.keys.index(None) if None in node.keys else len(pairs)
    flat = [cx.expression(part) for pair in pairs[:plain] for part in pair if part]
    result = cx.op("make_dict", *flat)
    for key, value in pairs[plain:]:
        if key is None:
            cx.do("merge_mapping", result, cx.expression(value), False)
        else:
            cx.do("setitem", result, cx.expression(key), cx.expression(value))
    return result


@lowers(ast.JoinedStr)
def _text(cx: Lowering, node: ast.JoinedStr) -> Value:
    parts = [cx.expression(part) for part in node.values]
    return parts[0] if len(parts) == 1 else cx.op("make_text", *parts)


@lowers(ast.FormattedValue)
def _formatted(cx: Lowering, node: ast.FormattedValue) -> Value:
    value = cx.expression(node.value)
    spec = cx.expression(node.format_spec) if node.format_spec else ""
    if node.conversion in _CONVERSIONS:
        value = cx.op(_CONVERSIONS[node.conversion], value)
    return cx.op("format", value, spec)
