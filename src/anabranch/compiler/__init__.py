"""Graph to program."""

from anabranch.compiler.driver import compile_graph

__all__ = ["compile_graph"]
