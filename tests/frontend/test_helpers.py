import functools
import gc
import types
import weakref

import numpy as np
import pytest

import anabranch as ab
from anabranch.frontend import capture
from anabranch.frontend.looping import has_user_loop
from tests.frontend.support import is_fully_inlined, nodes_of, ops_of


def flexible(a, /, b=2, *rest, c, d=4, **more):
    return a, b, rest, c, d, more


def test_arguments_bind_as_in_python(agree):
    def good(x):
        return flexible(x, c=1), flexible(x, 5, 6, 7, d=0, c=x, a=9), flexible(*(0, 1), c=2)

    agree(good, (1,))
    assert is_fully_inlined(good, 1)
    agree(lambda: flexible(1))
    agree(lambda: flexible(1, 2, b=3, c=4))
    agree(lambda a, k: flexible(*a, c=0, **k), ([1, 2, 3], {"z": 1}), ([1], {"c": 1}), ([], {}))


def test_a_mutable_default_is_shared_between_calls(jit):
    def remember(x, seen=[]):  # noqa: B006
        seen.append(x)
        return len(seen)

    compiled = jit(lambda x: remember(x))
    assert [compiled.run_sync(0), remember(0), compiled.run_sync(0)] == [1, 2, 3]


def test_a_helper_that_rebinds_its_parameter_leaves_the_caller_alone(agree):
    def countdown(n):
        while n > 0:
            if n == 3:
                return "three"
            n -= 2

    agree(lambda n: (n, countdown(n), n), (7,), (4,))


def test_local_functions_that_do_not_escape_need_no_objects(agree):
    def apply_twice(f, x):
        return f(f(x))

    def local(x):
        calls = 0

        def step(v, by=x):
            nonlocal calls
            calls += 1
            return v + by + x

        x = x * 10
        double = lambda v: 2 * v
        return calls + step(1) + calls, apply_twice(step, 0), apply_twice(double, x), calls

    agree(local, (1,))
    assert is_fully_inlined(local, 1)


def test_a_function_defined_in_a_branch(agree):
    def sometimes(p, log):
        if p:

            def f(v=p + 1):
                return v

        log.append(f())
        return sorted([1, 2], key=f)

    agree(sometimes, (1, []), (0, []))


def test_an_escaping_closure_shares_its_variables(jit):
    def make(start):
        count, step = start, 1

        def bump():
            nonlocal count
            count += step
            return count

        bump()
        step = 10
        return bump, lambda: count, [lambda i=i: i for i in range(2)]

    bump, read, fixed = jit(make).run_sync(5)
    assert (bump(), read(), [f() for f in fixed]) == (16, 16, [0, 1])
    assert bump.__code__ is make(0)[0].__code__


def test_closure_cells_are_read_on_each_call(jit):
    gain, shape = 2, np.sin
    compiled = jit(lambda x: gain * shape(x))  # noqa: F821
    assert compiled.run_sync(0.0) == 0
    gain, shape = 3, np.cos
    assert compiled.run_sync(0.0) == 3
    del gain
    with pytest.raises(NameError, match="gain"):
        compiled.run_sync(0.0)


def euler(f, y, args=()):
    for _ in range(3):
        y = y + f(y, *args)
    return y


def decay(rate):
    return lambda y, shift=0.0: shift - rate * y


def test_function_arguments_are_inlined_by_their_code(agree):
    agree(euler, (decay(0.5), 1.0), (decay(0.1), 1.0, (2.0,)), (np.sin, 1.0), (abs, 1), (None, 1))
    assert is_fully_inlined(euler, decay(0.5), 1.0, (2.0,))
    assert "np.sin" in ops_of(euler, np.sin, 1.0, ())
    holds = capture(euler, (decay(0.5), 1.0, ())).holds
    assert holds((decay(0.9), np.ones(2), ()))
    assert not any(holds((other, 1.0, ())) for other in (lambda y: y, np.sin, None))


def test_changed_code_defaults_module_attributes_and_builtins_are_seen(jit, module):
    made = module("""
        def scale(x, by=2):
            return abs(x) * by
        def other(x, by=2):
            return abs(x) + by
    """)
    compiled = jit(lambda x: made.scale(x))
    assert compiled.run_sync(-5) == 10
    made.scale.__defaults__ = (3,)
    assert compiled.run_sync(-5) == 15
    made.scale.__code__ = made.other.__code__
    assert compiled.run_sync(-5) == 8
    made.abs = lambda x: 0
    assert compiled.run_sync(-5) == 3
    made.scale = str
    assert compiled.run_sync(-5) == "-5"


def test_a_function_rebound_during_the_run_is_not_resolved_early(jit, module):
    made = module("""
        def step(x):
            return x + 1
        def switch():
            global step
            step = lambda x: x * 10
        def run(x):
            for _ in range(2):
                x = step(x)
                switch()
            return x
    """)
    assert jit(made.run).run_sync(1) == 20
    space = types.ModuleType("space")
    space.f = abs

    def patch(x):
        for _ in range(2):
            x = space.f(x)
            space.f = str
        return x

    assert jit(patch).run_sync(-1) == "1"


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + 1

    return wrapper


@passing_through
def triangle(n, start=0):
    for i in range(n):
        start += i
    return start


def test_decorated_functions_keep_their_decorator(agree):
    agree(triangle, (4,), (4, 10), ())
    agree(lambda n: triangle(n, start=2), (4,))
    assert is_fully_inlined(lambda n: triangle(n, start=2), 4)
    assert "iadd" in ops_of(triangle, (4,), {})


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def test_mutual_and_local_recursion(agree):
    def walk(tree, f):
        visited = 0

        def total(node, depth=len(tree)):
            nonlocal visited
            visited += 1
            return sum(total(n, depth + 1) for n in node) if type(node) is list else f(node) * depth

        return total(tree), visited

    def make():
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        return fib

    agree(is_even, (10,), (7,))
    agree(walk, ([1, [2, [3]], []], decay(2)), ([1], abs))
    agree(lambda f, n: f(n), (make(), 10))
    assert is_fully_inlined(lambda f, n: f(n), make(), 10)


def test_an_exponential_call_tree_makes_a_small_graph(jit, module):
    levels = [
        f"def f{i}(x):\n    return f{i + 1}(x) + f{i + 1}(x) if x > {i} else 1" for i in range(40)
    ]
    made = module("\n".join([*levels, "def f40(x):\n    return 1"]))
    assert len(nodes_of(made.f0, 0)) < 6000
    if "native" not in jit(made.f0)._options.processors:
        assert jit(made.f0).run_sync(9) == 2**9


def test_a_helper_that_cannot_be_compiled_is_opaque(agree):
    def reflective(x):
        return locals()

    unreadable = eval("lambda x: x + 1")
    agree(lambda x: (reflective(x), unreadable(x), (lambda y: locals())(x)), (1,))


def test_a_file_that_a_helper_left_open_is_closed_when_it_returns(jit):
    closed = []

    class Resource:
        def __del__(self):
            closed.append(True)

    def use():
        resource = Resource()
        return len(closed), resource is None

    assert jit(lambda: (use(), len(closed))).run_sync() == ((0, False), 1)


def test_what_a_helper_returns_outlives_its_variables(agree):
    def sampler(seed):
        rng = np.random.default_rng(seed)
        return lambda: rng.random()

    def packed(seed):
        rng = np.random.default_rng(seed)
        return (lambda *items: items)(rng)

    agree(lambda seed: (sampler(seed)(), (lambda rng: rng.random())(*packed(seed))), (1,))


def test_jit_functions_and_programs_are_called_within_the_graph(jit):
    @ab.jit
    def double(x, by=2):
        return x * by

    program = double.compile(1)

    def both(x):
        return double.run_sync(x) + program.run_sync(x, by=10) + program.run_sync(x)

    assert jit(both).run_sync(1) == 14
    assert is_fully_inlined(both, 1)
    assert jit(lambda f, x: f.run_sync(x)).run_sync(double, 4) == 8
    assert is_fully_inlined(lambda f, x: f.run_sync(x), double, 4)


def test_capture_runs_none_of_the_users_code_and_keeps_no_argument():
    class Touchy:
        def __getattr__(self, name):
            raise AssertionError(name)

        def __eq__(self, other):
            raise AssertionError("eq")

        @property
        def size(self):
            raise AssertionError("property")

        def method(self):
            return self.size

    def touch(a, f):
        return f(a.method()), a.other(), a.size, a()

    arguments = Touchy(), decay(1.0)
    references = [weakref.ref(argument) for argument in arguments]
    gc.disable()
    try:
        captured = capture(touch, arguments)
        assert captured.holds(arguments)
        del arguments
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_has_user_loop_looks_through_helpers_but_not_libraries():
    def generator():
        while True:
            yield

    assert all(map(has_user_loop, [euler, triangle, is_even, lambda: euler(abs, 1)]))
    assert not any(map(has_user_loop, [flexible, generator, np.roll, functools.wraps, len, None]))
