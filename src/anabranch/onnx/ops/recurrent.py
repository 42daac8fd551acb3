"""RNN, GRU and LSTM, each a loop of the graph's over one step."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from anabranch.onnx import arrays as xp
from anabranch.onnx.control import loop
from anabranch.onnx.ops.elementwise import Clip
from anabranch.onnx.ops.table import DEFINITIONS, computes
from anabranch.onnx.tensor import Array
from anabranch.onnx.tracing import Int, Unsupported

Activation = Callable[[Array], Array]
#: From the input's share of the gates and the states, the next states. The first is the output.
Step = Callable[[Array, list[Array]], list[Array]]

_OP_NAMES = "Relu Tanh Sigmoid LeakyRelu ThresholdedRelu HardSigmoid Elu Softsign Softplus"
_ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(x * beta),
} | {name.lower(): DEFINITIONS[name].function for name in _OP_NAMES.split()}


def _activations(names: Sequence[str], alphas: Any, betas: Any, clip: Any) -> Iterator[Activation]:
    """Each takes the next alpha and beta, if it has a use for them."""
    settings = {"alpha": list(alphas), "beta": list(betas)}
    for name in names:
        if (function := _ACTIVATIONS.get(name.lower())) is None:
            raise Unsupported(f"activation {name!r} is not covered")
        taken = inspect.signature(function).parameters
        given = {key: left.pop(0) for key, left in settings.items() if key in taken and left}
        yield functools.partial(_activate, function, given, clip)


def _activate(function: Callable[..., Array], settings: Any, clip: Any, x: Array) -> Array:
    return function(x if clip is None else Clip(x, -clip, clip), **settings)


def _gates(x: Array, count: int) -> list[Array]:
    size = x.shape[-1] // count
    return [xp.sliced(x, -1, at * size, (at + 1) * size) for at in range(count)]


def _rnn(recurrence: Array, bias: Array, functions: Sequence[Activation], _: Any) -> Step:
    return lambda gates, states: [functions[0](gates + xp.matmul(states[0], recurrence) + bias)]


def _gru(
    recurrence: Array, bias: Array, functions: Sequence[Activation], linear_first: Any
) -> Step:
    (f, g), weights, biases = functions, _gates(recurrence, 3), _gates(bias, 3)

    def step(gates: Array, states: list[Array]) -> list[Array]:
        (hidden,), given = states, _gates(gates, 3)
        own = _gates(xp.matmul(hidden, recurrence) + bias, 3)
        update, reset = f(given[0] + own[0]), f(given[1] + own[1])
        memory = (
            reset * own[2] if linear_first else xp.matmul(reset * hidden, weights[2]) + biases[2]
        )
        return [(1 - update) * g(given[2] + memory) + update * hidden]

    return step


def _lstm(recurrence: Array, bias: Array, functions: Sequence[Activation], extra: Any) -> Step:
    (f, g, h), (peepholes, coupled) = functions, extra

    def step(gates: Array, states: list[Array]) -> list[Array]:
        hidden, cell = states
        enter, leave, forget, new = _gates(gates + xp.matmul(hidden, recurrence) + bias, 4)
        if peepholes is not None:
            on_enter, on_leave, on_forget = _gates(peepholes, 3)
            enter, forget = enter + on_enter * cell, forget + on_forget * cell
        enter = f(enter)
        cell = (1 - enter if coupled else f(forget)) * cell + enter * g(new)
        return [f(leave if peepholes is None else leave + on_leave * cell) * h(cell), cell]

    return step


def _sweep(
    step: Step, gates: Array, states: list[Array], lengths: Array, backwards: bool
) -> list[Array]:
    """Every output, then the last states, of one direction."""
    steps = gates.shape[0]

    def body(trip: Int, old: list[Array]) -> tuple[bool, list[Array], list[Array]]:
        time = steps - 1 - trip if backwards else trip
        new = step(xp.index(gates, time), old)
        if lengths is None:
            return True, new, new[:1]
        running = xp.expand_dims(lengths, [1]) > xp.from_items(time)
        kept = [xp.where(running, *pair) for pair in zip(new, old, strict=True)]
        return True, kept, [xp.where(running, new[0], 0.0)]

    states, (outputs,) = loop(steps, True, states, body)
    outputs = xp.reshape(outputs, (steps, *states[0].shape))
    if lengths is not None:  # An empty sequence has no last state, not even the first.
        states = [xp.where(xp.expand_dims(lengths, [1]) > 0, state, 0.0) for state in states]
    return [xp.flip(outputs, 0, backwards), *states]


def _recurrent(cell: Callable[..., Step], defaults: Sequence[str]) -> Any:
    def op(
        x: Array,
        w: Array,
        r: Array,
        b: Array = None,
        lengths: Array = None,
        initial_h: Array = None,
        initial_c: Array = None,
        peepholes: Array = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> list[Array]:
        def time_first(tensor: Array) -> Array:
            return xp.transpose(tensor, (1, 0, 2) if layout else (0, 1, 2))

        x, w, r = time_first(x), xp.ranked(w, 3), xp.ranked(r, 3)
        senses = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
        names = activations or [*defaults] * len(senses)
        functions = list(_activations(names, activation_alpha, activation_beta, clip))
        zeros = xp.full((len(senses), x.shape[1], hidden_size or r.shape[2]), 0, x.dtype)
        initial = [initial_h, initial_c] if cell is _lstm else [initial_h]
        initial = [zeros if state is None else time_first(state) for state in initial]
        b = xp.full((len(senses), 2 * w.shape[1]), 0, x.dtype) if b is None else xp.ranked(b, 2)
        lengths = None if lengths is None else xp.ranked(lengths, 1)
        sweeps = []
        for at, backwards in enumerate(senses):
            projection, recurrence = (xp.transpose(xp.index(m, at), (1, 0)) for m in (w, r))
            input_bias, own_bias = _gates(xp.index(b, at), 2)
            holes = None if peepholes is None else xp.index(xp.ranked(peepholes, 2), at)
            extra = (holes, input_forget) if cell is _lstm else linear_before_reset
            step = cell(
                recurrence, own_bias, functions[at * len(defaults) :][: len(defaults)], extra
            )
            # The input's share of every step is one product, outside the loop.
            gates = xp.matmul(x, projection) + input_bias
            states = [xp.index(state, at) for state in initial]
            sweeps.append(_sweep(step, gates, states, lengths, backwards))
        y, *last = (
            xp.concatenate([xp.expand_dims(part, [-3]) for part in parts], -3)
            for parts in zip(*sweeps, strict=True)
        )
        return [xp.moveaxis(y, 2, 0) if layout else y, *map(time_first, last)]

    return op


computes(_recurrent(_rnn, ["Tanh"]), "RNN")
computes(_recurrent(_gru, ["Sigmoid", "Tanh"]), "GRU")
computes(_recurrent(_lstm, ["Sigmoid", "Tanh", "Tanh"]), "LSTM")
