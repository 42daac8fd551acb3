"""Runs that record a trace. They are subclasses, so a plain run has no tracing code in it."""

from typing import Any

from anabranch.runtime.callers import Caller
from anabranch.runtime.run import Owner, Run
from anabranch.runtime.traced.run import TracedRun
from anabranch.runtime.workers import Runtime
from anabranch.traces.collector import active


def new_run(owner: Owner, arguments: tuple[Any, ...], runtime: Runtime, caller: Caller) -> Run:
    collector = active.get()
    if collector is None or (collector := collector.innermost_open()) is None:
        return Run(owner, arguments, runtime, caller)
    return TracedRun(collector, owner, arguments, runtime, caller)
