"""The left-hand sides of assignments, loops and `del`."""

import ast
from collections.abc import Sequence

from anabranch.frontend.attributes import change_attribute
from anabranch.frontend.context import Lowering, lowers
from anabranch.frontend.variables import delete, store, store_together
from anabranch.graph.nodes import Constant, Value

#: A value, or the items of a tuple that need not be built if it is only unpacked again.
Item = Value | list["Item"]


def pack(cx: Lowering, item: Item) -> Value:
    if isinstance(item, Value):
        return item
    values = [pack(cx, part) for part in item]
    if all(isinstance(value, Constant) for value in values):
        return Constant(value=tuple(v.value for v in values if isinstance(v, Constant)))
    return cx.op("make_tuple", *values)


def snapshot(cx: Lowering, item: Item) -> Item:
    return cx.snapshot(item) if isinstance(item, Value) else [snapshot(cx, part) for part in item]


def assign_to(cx: Lowering, target: ast.expr, item: Item) -> None:
    with cx.at(target):
        match target:
            case ast.Name():
                store(cx, target.id, pack(cx, item))
            case ast.Attribute():
                value = pack(cx, item)
                change_attribute(cx, cx.expression(target.value), target.attr, value)
            case ast.Subscript():
                value = pack(cx, item)
                cx.do("setitem", cx.expression(target.value), cx.expression(target.slice), value)
            case ast.Starred():
                assign_to(cx, target.value, item)
            case ast.Tuple() | ast.List():
                _assign_each(cx, target.elts, item)


def _assign_each(cx: Lowering, targets: Sequence[ast.expr], item: Item) -> None:
    star = next((at for at, part in enumerate(targets) if isinstance(part, ast.Starred)), None)
    if isinstance(item, Value) or star is not None or len(item) != len(targets):
        item = [*unpack(cx, pack(cx, item), len(targets), star)]
    names = [target.id for target in targets if isinstance(target, ast.Name)]
    if len(names) == len(targets):
        values = [pack(cx, part) for part in item]
        if store_together(cx, names, values):
            return
        item = [*values]
    # An earlier target may rebind a variable that a later one is to receive.
    if not all(isinstance(target, ast.Attribute | ast.Subscript) for target in targets):
        item = [snapshot(cx, part) for part in item]
    for target, part in zip(targets, item, strict=True):
        assign_to(cx, target, part)


def unpack(cx: Lowering, value: Value, count: int, star: int | None = None) -> Sequence[Value]:
    if star is not None or count < 2:
        value = cx.op("unpack", value, count, star)
    if count < 2:
        return [cx.op("getitem", value, at) for at in range(count)]
    return cx.unpack(count, "identity", value)


@lowers(ast.Delete)
def _delete(cx: Lowering, node: ast.Delete) -> None:
    pending = node.targets[::-1]
    while pending:
        match target := pending.pop():
            case ast.Name():
                delete(cx, target.id)
            case ast.Attribute():
                change_attribute(cx, cx.expression(target.value), target.attr, None)
            case ast.Subscript():
                cx.do("delitem", cx.expression(target.value), cx.expression(target.slice))
            case ast.Tuple() | ast.List():
                pending += target.elts[::-1]
