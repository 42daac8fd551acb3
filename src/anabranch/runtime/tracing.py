"""Chooses between a plain run and one that records a trace."""

from typing import Any

from anabranch.runtime.callers import Caller
from anabranch.runtime.run import Run, Runnable
from anabranch.runtime.workers import Runtime


def new_run(owner: Runnable, arguments: tuple[Any, ...], runtime: Runtime, caller: Caller) -> Run:
    return Run(owner, arguments, runtime, caller)
