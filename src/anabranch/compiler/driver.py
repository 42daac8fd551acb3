"""The passes from a graph to a program, in order."""

from anabranch.compiler.frees import place_frees
from anabranch.compiler.linker import Linker
from anabranch.compiler.lowering import Lowering
from anabranch.compiler.simplify import copy_graph, drop_dead_nodes, write_results_directly
from anabranch.compiler.streams import assign_streams
from anabranch.cpus import usable_cpus
from anabranch.errors import CompileError
from anabranch.graph.nodes import Graph, all_blocks
from anabranch.program.code import Code, Function
from anabranch.program.forks import cap_streams

GRAPH_PASSES = (drop_dead_nodes, write_results_directly)
MOST_NODES = 1_000_000


def default_streams() -> int:
    # Two even on one CPU, since a user's kernel may spend its time waiting.
    return min(max(usable_cpus(), 2), 4)


def compile_graph(graph: Graph, streams: int | None = None) -> Code:
    """Compile a graph and all that it calls, to run at most so many streams at once.

    The graph itself is left as it is.
    """
    linker = Linker(graph)
    room = MOST_NODES
    while linker.unlowered:
        name, callee = linker.unlowered.popleft()
        for block in all_blocks(callee):
            room -= len(block)
            if room < 0:
                raise CompileError(
                    f"{graph.name!r} has more than {MOST_NODES:,} nodes, the most that a program"
                    " may have.\n  Write repeated work as a loop, or split it into programs."
                )
        linker.functions[name] = _compile_function(
            name, copy_graph(callee), linker, streams or default_streams()
        )
    # A finished program that the graph calls may have been compiled for more streams.
    return cap_streams(linker.code(), streams) if streams else linker.code()


def _compile_function(name: str, graph: Graph, linker: Linker, streams: int) -> Function:
    for run_pass in GRAPH_PASSES:
        run_pass(graph)
    assign_streams(graph, streams)
    lowering = Lowering(linker)
    return place_frees(lowering.function(name, graph), lowering.variables, lowering.released)
