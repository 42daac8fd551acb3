"""Turns a Python function into a graph that behaves as the function does, or refuses it."""

from anabranch.frontend.driver import Capture, capture
from anabranch.frontend.looping import has_user_loop

__all__ = ["Capture", "capture", "has_user_loop"]
