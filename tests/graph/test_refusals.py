"""A graph that is built wrongly is refused, with the line and a way out."""

import numpy as np
import pytest

import anabranch as ab
from anabranch.graph.builder import Builder
from anabranch.graph.checker import check_graph
from anabranch.graph.nodes import Break, If, Return, Scope, Value, While


def leak(values, value):
    values.append(value)
    return value


def out_of_a_branch(g, x):
    made = []
    g.cond(x, lambda: leak(made, x + 1), lambda: x)
    return made[0]


def into_the_other_branch(g, x):
    made = []
    return g.cond(x, lambda: leak(made, x + 1), lambda: made[0])


def out_of_a_loop(g, x):
    made = []
    g.while_loop(lambda y: y < 0, lambda y: leak(made, y + 1), x)
    return made[0]


def finished(*names):
    g = ab.GraphBuilder("callee")
    g.returns([g.input(name) for name in names])
    return g


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (out_of_a_branch, r"outside the branch or loop body that made it at test_refusals.py:\d+"),
        (into_the_other_branch, "outside the branch"),
        (out_of_a_loop, "carry it round the loop"),
        (lambda g, x: x + ab.GraphBuilder().input("y"), "uses 'y' that this graph has not set"),
        (lambda g, x: g.cond(x, lambda: (x, x), lambda: x), "branch 1 of cond gives one value"),
        (lambda g, x: g.cond(x, lambda: x), "gives nothing where one value is expected"),
        (lambda g, x: g.cond(x, lambda: x, lambda: x, dtypes=["f", "d"]), "2 dtypes"),
        (lambda g, x: g.cond(x, lambda: g.input("late")), "declared in a branch"),
        (lambda g, x: g.cond(x, lambda: g.returns(x)), "returns is called in a branch"),
        (lambda g, x: g.switch(x, []), "no branches"),
        (lambda g, x: g.while_loop(lambda y: y, lambda y: (y, y), x), "a tuple of 2"),
        (lambda g, x: g.scan(lambda c, y: c, x, x), r"Return \(carry, y\)"),
        (lambda g, x: g.scan(lambda c, y: (c, y), x), "neither `xs` nor `length`"),
        (lambda g, x: g.call(finished("a", "b"), x), r"with 1 arguments.\n.*\['a', 'b'\]"),
        (lambda g, x: g.call(finished("a").build(), b=x), "cannot call this"),
        (lambda g, x: g.call(ab.GraphBuilder("open")), "'open' is called, but has no result"),
        (lambda g, x: g.call(np.sort, x), "Apply any other function with op"),
        (lambda g, x: g.input("x"), "same name"),
        (lambda g, x: g.returns(x), "has ended"),
    ],
)
def test_a_mistake_is_refused_with_the_users_line(mistake, message):
    g = ab.GraphBuilder()
    with pytest.raises(ab.CompileError, match=message) as caught:
        g.build(mistake(g, g.input("x")))
    assert str(caught.value).startswith("test_refusals.py:")


@pytest.mark.parametrize("use", [bool, list, len, range, float, np.asarray])
def test_a_value_has_no_contents_until_the_graph_runs(use):
    with pytest.raises(ab.CompileError, match="until the graph runs"):
        use(ab.GraphBuilder().input("x"))


def test_an_unknown_op_is_refused():
    with pytest.raises(ab.CompileError, match="no op named 'sotr'"):
        ab.GraphBuilder().op("sotr", 1)


def test_a_jump_out_of_nothing_is_refused():
    builder = Builder()
    builder.add(Break(While()))
    with pytest.raises(ab.CompileError, match="a loop that it is not in"):
        check_graph(builder.graph)


@pytest.mark.parametrize("skips", [False, True])
def test_a_value_is_set_unless_a_path_goes_round_its_assignment(skips):
    builder, y = Builder(), Value("y")
    x = builder.input("x")
    scope = builder.add(Scope())
    with builder.inside(scope.body):
        branch = builder.add(If(x, [Break(scope) if skips else Return(x)]))
        with builder.inside(branch.otherwise):
            builder.assign([y], [1])
    builder.add(Return(y))
    if skips:
        with pytest.raises(ab.CompileError, match="uses 'y' outside"):
            check_graph(builder.graph)
    else:
        check_graph(builder.graph)
        assert ab.Program.from_graph(builder.graph).run_sync(False) == 1
