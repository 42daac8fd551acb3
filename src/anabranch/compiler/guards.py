"""The run-time tests that choose between a run's forked form and its sequential one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anabranch.compiler.signals import Release
from anabranch.graph.nodes import Apply, Block, Constant, Try, Value
from anabranch.ops import OPS
from anabranch.ops.forks import RETRY

#: Lets a threshold of 0 pass where every operand is a scalar.
_ANY_ARRAY = Constant(value=np.empty(0))


def apply(block: Block, name: str, *operands: Any, **named: Any) -> Value:
    given = (*operands, *named.values())
    inputs = tuple(each if isinstance(each, Value) else Constant(value=each) for each in given)
    block.append(Apply(OPS[name], inputs, (result := Value(),), tuple(named)))
    return result


def worth_forking(block: Block, threshold: int, values: Sequence[Value], **named: Any) -> Value:
    operands = [*values, *([] if threshold else [_ANY_ARRAY])]
    return apply(block, "worth_forking", threshold, *operands, **named)


def attempt(body: Block, temporaries: Sequence[Value]) -> Try:
    """Run `body`. After an error, drop what it made and go on, to the sequential form."""
    error = Value()
    return Try(error, body, [Apply(RETRY, (error,), ()), Release(tuple(temporaries))])
