"""Callees that the graph meets only as values, and that run as programs of their own."""

import functools
import gc
import traceback
import weakref

import numpy as np
import pytest
import trio

import anabranch as ab
from anabranch.frontend.definitions import definition_of


def through(table, *args, **kwargs):
    return table[0](*args, **kwargs)


def powers(x, count=2, /, *more, scale=1, **named):
    return [scale * x**n for n in range(count)], more, named


class Table:
    def __init__(self, size, result=None):
        self.rows = [n * n for n in range(size)]
        return result

    def __call__(self, start):
        return sum(start + row for row in self.rows)


def test_arguments_are_bound_as_python_binds_them(agree):
    def call(which, args, kwargs):
        callees = [powers, functools.partial(powers, 2, scale=5), Table(3), Table]
        return callees[which](*args, **kwargs)

    agree(
        call,
        (0, [2], {}),
        (0, [2, 3, 4], {"scale": 2, "x": 1}),
        (0, [], {}),
        (1, [3], {"scale": 7}),
        (2, [], {"start": 1}),
        (2, [1, 2], {}),
        (3, [4], {}),
        (3, [4, "not None"], {}),
    )


def test_an_error_has_the_callees_own_lines(jit):
    with pytest.raises(TypeError) as caught:
        jit(through).run_sync([powers], None)
    names = [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert names[-2:] == ["through", "powers"]


def test_a_deep_recursion_through_a_table_fits_where_pythons_does(agree):
    def depth(table, n):
        for _ in range(n > 0):
            return 1 + table[0](table, n - 1)
        return 0

    assert agree(lambda n: depth([depth], n), (600,)) == ("returned", 600)


def test_a_callback_works_after_its_run_has_ended(jit):
    lazy = jit(lambda xs: map(powers, xs)).run_sync([2, 3])
    assert list(lazy) == [powers(2), powers(3)]


def test_bits_do_not_depend_on_how_many_other_callees_came_first():
    def apply(kind, x):
        for _ in range(1):
            return kind.convert(x)

    class Real:
        def convert(self, x):
            return np.tanh(x)

    x, busy = np.linspace(-3, 3, 1000), ab.jit(through)
    for n in range(40):
        assert busy.run_sync([apply], type("Other", (), {"convert": lambda _, x: x})(), n) == n
    first = ab.jit(through).run_sync([apply], Real(), x)
    assert busy.run_sync([apply], Real(), x).tobytes() == first.tobytes()


@pytest.mark.parametrize("layer", [lambda _, x: np.tanh(x), lambda _, x: x @ x + x.sum()])
def test_bits_do_not_depend_on_which_class_an_earlier_call_brought(layer):
    def apply(layers, x):
        return layers[0].forward(x)

    x, seasoned = np.linspace(-3, 3.1, 1000), ab.jit(apply)
    seasoned.run_sync([type("Other", (), {"forward": lambda _, x: x})()], x)
    layers = [type("Layer", (), {"forward": layer})()]
    assert seasoned.run_sync(layers, x).tobytes() == ab.jit(apply).run_sync(layers, x).tobytes()


async def test_a_program_that_was_an_argument_is_not_kept(jit):
    async def awaits(program):
        return await program()

    for function in (jit(awaits), jit(lambda program: program.run_sync())):
        weights = np.ones(3)
        tasks = [ab.tasks.Kernel("np.sum", ("w",), ("y",)), ab.tasks.Return("y")]
        program = ab.Program([ab.tasks.Stream(tasks)], constants={"w": weights})
        assert await function(program) == 3
        held = [weakref.ref(program), weakref.ref(program.code.functions[0].constants["w"])]
        del program, weights
        # With no GIL, the worker may still be letting go of the finished run.
        with trio.fail_after(30):
            while any(reference() is not None for reference in held):
                gc.collect()
                await trio.sleep(0.001)


def test_the_syntax_tree_goes_with_its_function(module):
    made = module("def double(x):\n    return [2 * y for y in x]\n")
    assert ab.jit(through).run_sync([made.double], [1]) == [2]
    tree = weakref.ref(definition_of(made.double).node)
    del made
    gc.collect(), gc.collect()
    assert tree() is None
