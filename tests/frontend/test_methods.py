from dataclasses import dataclass

import numpy as np
import pytest

import anabranch as ab
from anabranch.frontend import capture
from tests.frontend.support import is_fully_inlined, nodes_of, ops_of


class Filter:
    gain = 0.5

    def __init__(self):
        self.state = np.zeros(2)
        self.__steps = 0

    @property
    def steps(self):
        return self.__steps

    @staticmethod
    def limit(x):
        return np.minimum(x, 2.0)

    @classmethod
    def default_gain(cls):
        return cls.gain

    def update(self, x):
        self.__steps += 1
        self.state += self.default_gain() * (self.limit(x) - self.state)

    def __call__(self, xs):
        for x in xs:
            self.update(x)
        return self.state, self.steps

    @ab.jit
    def run(self, xs):
        return self(xs)

    @ab.jit
    def history(self, xs):
        for x in xs:
            self.update(x)
            yield self.state


class Eager(Filter):
    gain = 0.9

    def update(self, x):
        super().update(x * 2)


XS = np.arange(6.0).reshape(3, 2)


def test_methods_properties_private_names_and_super_are_inlined(agree):
    agree(Filter.__call__, (Filter(), XS), (Eager(), XS))
    assert is_fully_inlined(Filter.__call__, Eager(), XS)
    assert is_fully_inlined(lambda model, x: Filter.limit(model(x)[0]), Filter(), XS)


async def test_a_jit_method_binds_self_everywhere(processors):
    expected, _ = Filter()(XS)
    for state, steps in (
        await Filter().run(XS),
        Filter().run.options(processors=processors).run_sync(XS),
        Filter().run.compile(XS).run_sync(XS),
        Filter.run.run_sync(Filter(), XS),
    ):
        assert steps == 3 and np.array_equal(state, expected)
    async with Filter().history.iterate(XS) as states:
        assert np.array_equal([state async for state in states][-1], expected)


def test_a_jit_method_is_called_within_the_graph(jit):
    def twice(model, xs):
        return model.run.run_sync(xs)[1] + model.run.run_sync(xs)[1]

    assert jit(twice).run_sync(Filter(), XS) == 9
    assert is_fully_inlined(twice, Filter(), XS)


def test_instances_share_a_capture_until_a_method_differs(monkeypatch):
    holds = capture(Filter.__call__, (Filter(), XS)).holds
    patched = Filter()
    patched.update = print
    assert holds((Filter(), XS))
    assert not holds((Eager(), XS)) and not holds((patched, XS))
    monkeypatch.setattr(Filter, "limit", staticmethod(abs))
    assert not holds((Filter(), XS))


def test_a_method_replaced_during_the_run_is_seen(jit):
    class Machine:
        def step(self):
            self.step = lambda: "second"
            return "first"

    assert jit(lambda m: [m.step() for _ in range(2)]).run_sync(Machine()) == ["first", "second"]


def test_a_bound_method_can_be_passed_on(agree):
    def apply(f, x):
        return f(x)

    agree(lambda model, xs: apply(model.__call__, xs), (Eager(), XS))
    assert is_fully_inlined(apply, Eager().update, XS[0])


def test_dataclasses_slots_and_frozen_fields(agree):
    @dataclass(slots=True)
    class Body:
        position: float

        def move(self, by):
            self.position += by
            return Body(self.position)

    @dataclass(frozen=True)
    class Fixed:
        position: float
        move = Body.move

    agree(lambda body: body.move(1.0).move(2.0), (Body(0.0),), (Fixed(0.0),))


def test_a_users_method_with_a_table_name_is_the_users(jit):
    class Tally:
        calls = 0

        def sum(self):
            self.calls += 1
            return self.calls

    assert jit(lambda ts: [ts[0].sum() for _ in range(3)]).run_sync([Tally()]) == [1, 2, 3]


def test_super_outside_a_class_fails_as_in_python(jit):
    with pytest.raises(RuntimeError, match="super"):
        jit(lambda: super()).run_sync()


class Sets:
    def __init__(self, n):
        self.parent = [i for i in range(n)]

    @property
    def size(self):
        return len(self.parent)

    def find(self, i):
        return i if self.parent[i] == i else self.find(self.parent[i])

    def add(self, a, b):
        self.parent[self.find(a)] = self.find(b)


def inlined_functions(function, *arguments):
    return {node.source.function for node in nodes_of(function, *arguments) if node.source}


def test_methods_of_an_object_made_inside_are_inlined(agree):
    def connect(edges):
        sets, seen = Sets(4), set()
        for a, b in edges:
            sets.add(a, b)
            seen.add(a)
        return sets.parent, sets.size, seen, np.ones(2).size

    agree(connect, ([(0, 1), (2, 3), (1, 2)],), ([(0, 9)],))
    assert {"__init__", "add", "find", "size"} <= inlined_functions(connect, [])


class Layer:
    def __init__(self, activation):
        self.activation = activation

    def __call__(self, x):
        return self.activation(self.scale(x))

    def scale(self, x):
        return x * 2


class Wide(Layer):
    def scale(self, x):
        return x * 10


def halve(x):
    return x / 2


def forward(layers, x):
    for layer in layers:
        x = layer(x)
    return x


def test_objects_in_containers_are_guessed_at_and_a_wrong_guess_is_harmless(jit, monkeypatch):
    usual, patched = [Layer(np.tanh), Wide(halve)], Layer(abs)
    patched.scale = lambda x: -x - 1
    assert {"scale", "halve"} <= inlined_functions(forward, usual, 1.0)
    assert "np.tanh" in ops_of(forward, usual, 1.0)
    compiled = jit(forward)
    for layers in (usual, [patched, np.sqrt, Wide(np.sin)]):
        assert compiled.run_sync(layers, 0.25) == pytest.approx(forward(layers, 0.25))
    monkeypatch.setattr(Wide, "scale", lambda self, x: 0.0)
    assert compiled.run_sync(usual, 0.25) == 0
