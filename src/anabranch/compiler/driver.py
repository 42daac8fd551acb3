"""The passes from a graph to a program, in order."""

from anabranch.compiler.frees import place_frees
from anabranch.compiler.linker import Linker
from anabranch.compiler.lowering import Lowering
from anabranch.compiler.simplify import copy_graph, drop_dead_nodes, write_results_directly
from anabranch.graph.nodes import Graph
from anabranch.program.code import Code, Function

GRAPH_PASSES = (drop_dead_nodes, write_results_directly)


def compile_graph(graph: Graph, streams: int | None = None) -> Code:
    """Compile a graph and all that it calls. The graph itself is left as it is."""
    linker = Linker(graph)
    while linker.unlowered:
        name, callee = linker.unlowered.popleft()
        linker.functions[name] = _compile_function(name, copy_graph(callee), linker)
    return linker.code()


def _compile_function(name: str, graph: Graph, linker: Linker) -> Function:
    for run_pass in GRAPH_PASSES:
        run_pass(graph)
    lowering = Lowering(linker)
    return place_frees(lowering.function(name, graph), lowering.variables)
