"""What imported models need beyond NumPy's functions: lists of tensors, and random numbers."""

from typing import Any

import numpy as np

from anabranch.ops.checks import expect
from anabranch.ops.record import Effect, define


def expect_each(
    value: Any, name: str, dtype: str, shape: Any, sequence: bool, optional: bool
) -> Any:
    """`expect` for an input that is a list of tensors, or may be None."""
    if value is None and optional:
        return None
    if not sequence:
        return expect(value, name, dtype, shape)
    if not isinstance(value, list | tuple):
        raise TypeError(
            f"input {name!r} must be a list of {dtype} arrays, not {type(value).__name__}."
        )
    return [expect(item, f"{name}[{at}]", dtype, shape) for at, item in enumerate(value)]


def copy_each(value: Any) -> Any:
    if isinstance(value, list):
        return [np.array(item) for item in value]
    return None if value is None else np.array(value)


def random_normal(shape: tuple[int, ...], seed: int | None) -> Any:
    return np.random.default_rng(seed).standard_normal(shape)


def random_uniform(shape: tuple[int, ...], seed: int | None) -> Any:
    return np.random.default_rng(seed).random(shape)


define("expect_each", expect_each, Effect.VIEW)
define("copy_each", copy_each)
# Opaque, so that two draws are never taken for one.
define("random_normal", random_normal, Effect.OPAQUE)
define("random_uniform", random_uniform, Effect.OPAQUE)
