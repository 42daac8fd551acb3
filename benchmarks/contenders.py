"""The ways to run a program. Each takes the NumPy function and gives something to await."""

import importlib.util
from functools import partial
from types import FunctionType

import trio

import anabranch as ab

OURS = "anabranch"
ONE_STREAM = "one stream"
NO_NATIVE = "NumPy processor"
NO_NATIVE_ONE_STREAM = "NumPy processor, one stream"
PEERS = ("JAX", "Numba")


def installed(peer):
    return importlib.util.find_spec(peer.lower()) is not None


def _in_thread(function):
    return partial(trio.to_thread.run_sync, function)


def _ours(function, **options):
    return ab.jit(function).options(**options)


def _jax(function):
    import jax

    from benchmarks.programs.workloads_jax import PORTS

    port = PORTS[function.__name__]
    return _in_thread(lambda *arguments: jax.device_get(port(*arguments)))


def _numba(function):
    import numba

    # Numba calls only functions that it has compiled, so it gets its own copy of the module.
    namespace = dict(function.__globals__)
    for name, value in function.__globals__.items():
        if isinstance(value, FunctionType):
            twin = FunctionType(value.__code__, namespace, name, value.__defaults__)
            namespace[name] = numba.njit(twin)
    return _in_thread(namespace[function.__name__])


CONTENDERS = {
    OURS: _ours,
    ONE_STREAM: partial(_ours, streams=1),
    NO_NATIVE: partial(_ours, processors=["numpy"]),
    NO_NATIVE_ONE_STREAM: partial(_ours, processors=["numpy"], streams=1),
    "NumPy": _in_thread,
    "JAX": _jax,
    "Numba": _numba,
}
