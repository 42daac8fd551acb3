"""Large graphs, each hard on some pass."""

import numpy as np

import anabranch as ab


def chain(g, x, size):
    for _ in range(size):
        x = x + 1
    return x


def all_kept_to_the_end(g, x, size):
    return [x + n for n in range(size)]


def branches(g, x, size):
    for _ in range(size // 5):
        x = g.cond(x > 0, lambda: x - 1, lambda: x + 1)
    return x


def branches_all_kept(g, x, size):
    return [g.cond(x, lambda: x - 1, lambda: x + 1) for _ in range(size // 4)]


def loops(g, x, size):
    for _ in range(size // 5):
        x = g.while_loop(lambda x: x < 0, lambda x: x + 1, x)
    return x


def wide_switch(g, x, size):
    values = [x + n for n in range(size // 3)]
    return g.switch(x, [lambda value=value: value for value in values])


def one_wide_fork(g, x, size):
    return sum(np.sort(x).max() for _ in range(size // 6))


def many_forks(g, x, size):
    for _ in range(size // 12):
        x = g.cond(x[0], lambda: np.sort(x) + np.cumsum(x), lambda: x)
    return x


def kernels_of_one_name(g, x, size):
    for _ in range(size // 4):
        x = g.op(ab.kernel("same")(abs), x)
    return x


SHAPES = [
    chain,
    all_kept_to_the_end,
    branches,
    branches_all_kept,
    loops,
    wide_switch,
    one_wide_fork,
    many_forks,
    kernels_of_one_name,
]


def graph_of(shape, size):
    g = ab.GraphBuilder()
    g.returns(shape(g, g.input("x"), size))
    return g.graph
