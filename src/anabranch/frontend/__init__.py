"""Turns a Python function into a graph that behaves as the function does, or refuses it."""

from anabranch.frontend.driver import Capture, capture
from anabranch.frontend.looping import needs_a_graph

__all__ = ["Capture", "capture", "needs_a_graph"]
