"""Compiling takes work and memory in proportion to a graph's size."""

import cProfile

import numpy as np
import pytest

import anabranch as ab
from anabranch.compiler import compile_graph, driver
from anabranch.graph.builder import Builder
from anabranch.graph.nodes import Apply, If, Return, While
from anabranch.ops import OPS
from anabranch.program.bound import BoundFunction
from tests.compiler.shapes import SHAPES, graph_of
from tests.compiler.support import peak_bytes


def compile_and_bind(graph):
    code = compile_graph(graph, 4)
    for stream in BoundFunction(code, code.functions[0]).streams:
        stream.flow.live_at(0)


def calls_made(graph):
    with cProfile.Profile() as profile:
        compile_and_bind(graph)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_nodes_take_about_four_times_the_calls_and_memory(shape):
    small, large = graph_of(shape, 400), graph_of(shape, 1600)
    assert calls_made(large) < 5 * calls_made(small)
    peaks = [peak_bytes(lambda: compile_and_bind(graph)) for graph in (small, large)]
    assert peaks[1] < 6.5 * peaks[0]


def test_a_scan_compiles_to_the_same_tasks_whatever_its_length():
    def tasks(length):
        g = ab.GraphBuilder()
        program = g.build(g.scan(lambda x, _: (x + 1, x), np.zeros(2), length=length))
        return program.code.functions[0].streams

    assert tasks(1000) == tasks(1_000_000)


def test_deep_nesting_needs_no_deep_recursion():
    builder = Builder()
    x = builder.input("x")
    for number in range(3000):
        node = builder.add(If(builder.op("eq", x, number), [Return(builder.value(number))]))
        builder.block = node.otherwise
    assert ab.Program.from_graph(builder.graph).options(processors=["numpy"]).run_sync(2999) == 2999


def test_loops_nested_past_the_limit_are_refused():
    builder = Builder()
    for _ in range(101):
        compile_graph(builder.graph)
        builder.block = builder.add(While()).body
    with pytest.raises(ab.CompileError, match="nested more than 100 deep"):
        compile_graph(builder.graph)


def test_a_graph_past_the_limit_is_refused_before_any_pass():
    builder = Builder("huge")
    builder.block += [Apply(OPS["abs"], (builder.input("x"),), ())] * (driver.MOST_NODES + 1)
    with pytest.raises(ab.CompileError, match="'huge' has more than 1,000,000 nodes"):
        compile_graph(builder.graph)
