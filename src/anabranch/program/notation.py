"""Tasks and constants as text that reads like Python, for listings and traces."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from types import CellType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from anabranch.ops import OPS, UNBOUND
from anabranch.program import tasks
from anabranch.program.code import Function

_LONGEST_CONSTANT = 40
_MOST_ITEMS = 6
#: Python's binary operators, from the loosest to the tightest.
_LEVELS = ["< <= > >= == != is", "|", "^", "&", "<< >>", "+ -", "* @ / // %", "**"]
_BINDING = {symbol: at for at, level in enumerate(_LEVELS) for symbol in level.split()}
_UNARY, _ATOM, _TUPLE = _BINDING["**"] - 0.5, len(_LEVELS), len(_LEVELS) + 1
_SYMBOLS = {
    name: symbol
    for name, op in OPS.items()
    if (symbol := (op.syntax or "").removeprefix("{0} ").removesuffix(" {1}")) in _BINDING
}
_UPDATES = {f"i{name}": f"{symbol}=" for name, symbol in _SYMBOLS.items() if f"i{name}" in OPS}
_SIGNS = {"neg": "-", "pos": "+", "invert": "~"}


class Expression(NamedTuple):
    text: str
    binding: float = _ATOM

    def within(self, binding: float) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


#: Expressions to show in the place of the slots that hold their results.
Inlined = Mapping[str, Expression]
_NONE: Inlined = MappingProxyType({})


def printable(text: str) -> str:
    """The user's text, with nothing in it that could break a line or drive a terminal."""
    return text if text.isprintable() else repr(text)


def describe_constant(value: Any, depth: int = 0) -> str:
    """A short form of a constant. It calls no `__repr__` of the user's."""
    kind = type(value)
    if kind is int and value.bit_length() > 128:
        return f"<int of {value.bit_length()} bits>"
    if kind in (str, bytes):
        return repr(value[:_LONGEST_CONSTANT]) + "..." * (len(value) > _LONGEST_CONSTANT)
    if kind in (int, float, complex, bool, range) or value is None or value is UNBOUND:
        return reprlib.repr(value)
    if value is ...:
        return "..."
    if isinstance(value, np.ndarray):
        return f"<{value.dtype.name}{list(value.shape)}>"
    if isinstance(value, np.number | np.bool):
        return f"{value.dtype.name}({value})"
    if isinstance(value, np.dtype):
        return value.name
    if kind is slice and depth < 2:
        ends = (value.start, value.stop, value.step)[: 2 + (value.step is not None)]
        return ":".join("" if end is None else describe_constant(end, 2) for end in ends)
    if kind is tuple and depth < 2 and len(value) <= _MOST_ITEMS:
        items = ", ".join(describe_constant(item, depth + 1) for item in value)
        return f"({items}{',' * (len(value) == 1)})"
    if callable(value) or kind is ModuleType:
        name = getattr(value, "__name__", None)
        if isinstance(name, str):
            return printable(name)
    return f"<{printable(kind.__name__)}>"


def _operand(slot: str, function: Function, inlined: Inlined) -> Expression:
    if slot not in function.constants:
        return inlined.get(slot) or Expression(f"%{printable(slot)}")
    text = describe_constant(value := function.constants[slot])
    if type(value) is tuple and text.startswith("("):
        return Expression(text, _TUPLE)
    return Expression(text, _UNARY if text.startswith("-") else _ATOM)


def describe_task(task: tasks.Task, function: Function, inlined: Inlined = _NONE) -> str:
    """One task on one line, with the function's constants shown in place."""

    def slot(name: str) -> str:
        return _operand(name, function, inlined).text

    def slots(names: Iterable[str]) -> str:
        return ", ".join(map(slot, names))

    match task:
        case tasks.Kernel(op=op, inputs=[left, right], outputs=[output]) if (
            op in _UPDATES and left == output
        ):
            return f"{slot(left)} {_UPDATES[op]} {slot(right)}"
        case tasks.Operation():
            text = describe_operation(task, function, inlined).text
            if isinstance(task, tasks.Host):
                text = f"{'await' if task.awaits else 'host'} {text}"
            return f"{slots(task.outputs)} = {text}" if task.outputs else text
        case tasks.Identity():
            moves = set(task.moves)
            sources = [
                f"{'move ' * (source in moves)}{slot(source)}"
                + (f" as {printable(task.casts[target])}" if target in task.casts else "")
                for source, target in zip(task.sources, task.targets, strict=False)
            ]
            return f"{slots(task.targets)} = {', '.join(sources)}"
        case tasks.Free():
            return f"free {slots((*task.slots, *task.arrays))}"
        case tasks.Call():
            return f"{slot(task.output)} = call {printable(task.function)}({slots(task.inputs)})"
    return _describe_control(task, slot)


def _describe_control(task: tasks.Task, slot: Callable[[str], str]) -> str:
    match task:
        case tasks.LabelSet():
            return f"{printable(task.label)}:" + "".join(
                f" {verb} {slot(name)}"
                for verb, name in (("count", task.counts), ("catch", task.catches))
                if name
            )
        case tasks.LabelGoto():
            return f"goto {printable(task.label)}"
        case tasks.LabelSwitch():
            default = "" if task.default is None else f" else {printable(task.default)}"
            table = ", ".join(map(printable, task.labels))
            return f"switch {slot(task.index)} -> [{table}]{default}"
        case tasks.StreamActive():
            return f"activate stream {task.stream}"
        case tasks.StreamSwitch():
            test = f"{slot(task.left)} {_SYMBOLS[task.compare]} {slot(task.right)}"
            return f"activate stream {task.stream} if {test}"
        case tasks.EventRecord():
            return f"record {printable(task.event)}"
        case tasks.EventWait():
            return f"wait {printable(task.event)}"
    return " ".join([type(task).__name__.lower(), *map(slot, task.reads)])


def describe_operation(task: tasks.Operation, function: Function, inlined: Inlined) -> Expression:
    operands = [_operand(slot, function, inlined) for slot in task.positional]
    if not task.keywords and (written := _in_syntax(task, operands, function)):
        return written
    texts = [operand.text for operand in operands]
    texts += [
        f"{printable(keyword)}={_operand(slot, function, inlined).text}"
        for keyword, slot in task.named.items()
    ]
    if task.op[:1] in (".", "@") and operands:
        arguments = f"({', '.join(texts[1:])})" * (task.op[0] == ".")
        return Expression(f"{operands[0].within(_ATOM)}.{printable(task.op[1:])}{arguments}")
    if task.op in ("call", "call_dynamic") and operands:
        return Expression(f"{operands[0].within(_ATOM)}({', '.join(texts[1:])})")
    return Expression(f"{printable(task.op)}({', '.join(texts)})")


def _in_syntax(
    task: tasks.Operation, operands: list[Expression], function: Function
) -> Expression | None:
    """An op that Python writes otherwise than as a call."""
    if len(operands) == 1 and task.op in _SIGNS:
        return Expression(_SIGNS[task.op] + operands[0].within(_UNARY), _UNARY)
    items = ", ".join(operand.text for operand in operands)
    if task.op == "make_list":
        return Expression(f"[{items}]")
    if task.op == "make_tuple":
        return Expression(f"({items}{',' * (len(operands) == 1)})", _TUPLE)
    if len(operands) != 2:
        return None
    left, right = operands
    first, second = (function.constants.get(slot) for slot in task.inputs)
    if symbol := _SYMBOLS.get(task.op):
        binding = _BINDING[symbol]
        # Comparisons would read as a chain, and powers group from the right.
        left_binding = binding + (binding in (_BINDING["<"], _BINDING["**"]))
        text = f"{left.within(left_binding)} {symbol} {right.within(binding + 1)}"
        return Expression(text, binding)
    if task.op == "getitem":
        bare = right.binding == _TUPLE
        return Expression(f"{left.within(_ATOM)}[{right.text[1:-1] if bare else right.text}]")
    if task.op == "global" and isinstance(second, str):
        return Expression(f"global {printable(second)}", -1)
    if task.op == "getattr" and isinstance(second, str) and type(first) is not CellType:
        return Expression(f"{left.within(_ATOM)}.{printable(second)}")
    return None
