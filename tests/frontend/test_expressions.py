import math
import operator
import os
import subprocess
import sys

import numpy as np

from tests.frontend.support import is_fully_inlined, noted, ops_of

COUNT = 0


def test_operands_and_targets_are_evaluated_in_pythons_order(agree):
    def order(log, table):
        noted(log, table)[noted(log, "k")] = noted(log, 1)
        table[noted(log, "k")] += noted(log, 2)
        made = {noted(log, 3): noted(log, 4), **table, noted(log, 5): noted(log, 6)}
        keyed = {noted(log, i): noted(log, -i) for i in (7, 8)}
        return made, keyed, dict(*[noted(log, [])], b=noted(log, 9), **table)

    agree(order, ([], {}), ([], {"b": 0}))


def test_assignment_is_parallel_and_runs_left_to_right(agree):
    def shuffle(x, i, j):
        x[i], x[j] = x[j], x[i]
        i, x[i] = j, i
        a = b = [i, j]
        a = a, c = a
        k, k = 1, 2
        (p, q), r = (j, i), a
        return a, b, c, k, p, q, r

    agree(shuffle, ([5, 6, 7], 0, 2), (np.arange(3), 1, 2))


def test_unpacking_and_its_errors(agree):
    def split(x):
        first, *middle, last = x
        (only,) = middle
        [] = middle[1:]
        return first, only, last, (*x, 0), [*x, *x], {*x}

    agree(split, ("abc",), ("ab",), ("a",), ("abcd",), (np.arange(3),), (5,))


def test_a_walrus_does_not_change_an_operand_already_read(agree):
    def walrus(x):
        total = x + (x := x * 10) + x
        kept = [y for v in range(4) if (y := v * x) > 10]
        return total, kept, y, any((last := v) > 1 for v in range(5)), last

    agree(walrus, (1,))


def test_formatted_strings(agree):
    agree(lambda x, w: (f"{x}", f"", f"a{x!r:>{w}}b{x:.2f}{'é'!a}{w=}"), (1.5, 9))  # noqa: F541


def test_comprehensions_have_their_own_scope(agree):
    def scoped(x):
        rows = [[x * y for y in range(x) if y if y != 2] for x in range(x)]
        return (
            x,
            rows,
            {v % 2 for row in rows for v in row},
            [f() for f in [lambda: x for x in "ab"]],
        )

    agree(scoped, (5,))


def test_consumed_generator_expressions_are_loops(agree):
    def consume(xs, log):
        return (
            sum(x * x for x in xs),
            sum((x for x in xs), start=0.5),
            any(noted(log, x) > 1 for x in xs),
            all(noted(log, x) < 2 for x in xs),
            next((x for x in xs if x > 1), None),
            max((x for x in xs), default=-1),
            tuple(x for x in xs),
            sorted((-x for x in xs), reverse=True),
            dict((x, 1) for x in xs),
            min(range(len(xs)), key=lambda i: -xs[i], default=None),
            min(abs(x - 2) for x in xs),
        )

    agree(consume, ([1, 3, 2, 3], []), ([], []))
    assert is_fully_inlined(consume, [], [])
    agree(lambda n: ("-".join(str(i) for i in range(n)), math.fsum(i for i in range(n))), (3,))
    agree(lambda n: np.fromiter((i for i in range(n)), float), (3,))
    agree(lambda xs: (list(map(abs, xs)), next(x for x in xs if x > 0)), ([-1, 2],), ([],))


def test_stop_iteration_cannot_end_a_generator_expression(agree):
    def drain(items):
        source = iter(items)
        return list(next(source) for _ in range(3))

    assert agree(drain, ([1],))[1][0] is RuntimeError


def test_a_stored_generator_expression_is_lazy(agree):
    def lazy(log):
        scale = 1
        values = (noted(log, i * scale) for i in range(3))
        first = next(values)
        scale = 10
        return first, list(values)

    agree(lazy, ([],))


def test_globals_are_written_read_and_deleted(jit):
    def bump():
        global COUNT, FRESH
        for _ in range(3):
            COUNT += 1
        FRESH = COUNT
        seen = globals()["FRESH"]
        del FRESH
        return seen

    before = COUNT
    assert jit(bump).run_sync() == before + 3 == COUNT
    assert "FRESH" not in globals()


def test_a_missing_name_fails_only_when_reached(agree):
    agree(lambda p: nowhere if p else np.nowhere if p is None else 1, (0,), (1,), (None,))  # noqa: F821


def test_del_of_items_and_attributes(agree):
    class Box:
        pass

    def remove(items, box):
        box.a = box.b = 1
        del items[0], (items[-1:], box.a)

    agree(remove, ([1, 2, 3], Box()), ([], Box()))


def test_imports_inside_a_function(agree):
    def importing(x, missing):
        import os.path
        import xml.dom.minidom as dom
        from math import pi, sqrt as root  # isort: skip

        if missing:
            from math import nothing  # noqa: F401
        return root(x) * pi, os.path.basename("a/b"), dom.__name__

    agree(importing, (4, False), (4, True))
    assert "math.sqrt" in ops_of(importing, 4, False)


def test_table_functions_become_ops_and_wrong_calls_still_raise(agree):
    def scatter(x, at):
        np.add.at(x, at, np.pi)
        return np.linalg.norm(x[np.newaxis, ::-1].T), operator.add(1, 2), getattr(x, "no", 3)

    agree(scatter, (np.zeros(3), [0, 0, 2]))
    assert ops_of(scatter, 0, 0)[:5] == ["np.add.at", "getitem", "@T", "np.linalg.norm", "add"]
    agree(lambda: operator.neg(1, 2))


def test_nested_classes_and_annotations(agree):
    def build(k):
        class Scaler(dict):
            factor = k

            def __call__(self, x: float = 1.0, *, shift: int = 2) -> float:
                return x * self.factor * k + shift

        def typed(x: int, y=k, *, z=3) -> str:
            """Its doc."""

        size: int = 4
        described = typed.__annotations__, typed.__defaults__, typed.__kwdefaults__, typed.__doc__
        return Scaler()(size), Scaler.__qualname__, described

    agree(build, (3,))


def test_assert_is_skipped_under_dash_o(tmp_path):
    script = tmp_path / "optimised.py"
    script.write_text(
        "import anabranch as ab\n"
        "@ab.jit\n"
        "def f():\n"
        "    assert False\n"
        "    return __debug__\n"
        "print(f.run_sync())\n"
    )
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    assert subprocess.check_output([sys.executable, "-O", script], env=environment) == b"False\n"
