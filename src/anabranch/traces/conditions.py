"""What a switch means for the user's own test.

`if not a or b:` becomes a switch on `a` and one on `b`. A trace has to say how often the whole
test was true, so the switches of a line are matched with the operands in its source.
"""

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

#: The arm of a switch that does not settle its test.
UNSETTLED = "next"


class Operand(NamedTuple):
    """One value whose truth a test asks for."""

    line: int
    column: int
    #: What the test comes to if the value is false, and if it is true.
    arms: tuple[str, str]
    #: The line and column of the statement or expression that the test belongs to.
    owner: tuple[int, int]


def operands_by_line(file: str) -> dict[int, list[Operand]]:
    """Empty if the file cannot be parsed, which leaves each switch to speak for itself."""
    found: dict[int, list[Operand]] = defaultdict(list)
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return {}
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert):
            for operand in _operands(node.test, (node.lineno, node.col_offset)):
                found[operand.line].append(operand)
    return {line: sorted(operands) for line, operands in found.items()}


def _operands(test: ast.expr, owner: tuple[int, int]) -> Iterator[Operand]:
    waiting = [(test, "false", "true")]
    while waiting:
        part, if_false, if_true = waiting.pop()
        if isinstance(part, ast.UnaryOp) and isinstance(part.op, ast.Not):
            waiting.append((part.operand, if_true, if_false))
        elif isinstance(part, ast.BoolOp):
            early = (UNSETTLED, if_true) if isinstance(part.op, ast.Or) else (if_false, UNSETTLED)
            waiting += [(value, *early) for value in part.values[:-1]]
            waiting.append((part.values[-1], if_false, if_true))
        elif not isinstance(part, ast.Constant):
            *firsts, last = part.comparators if isinstance(part, ast.Compare) else [part]
            for link in firsts:
                yield Operand(part.lineno, link.col_offset, (if_false, UNSETTLED), owner)
            yield Operand(part.lineno, last.col_offset, (if_false, if_true), owner)
