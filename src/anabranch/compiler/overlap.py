"""Starts the heavy work that follows an await while the await is still under way.

The awaited code, or any other task, may write to the operands meanwhile. So the work runs on
snapshots, and its results are used only if the operands are unchanged afterwards. Work that comes
before an await is never put off: if it raises, the await must not happen.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from anabranch.compiler.dataflow import PICKING, Dataflow, is_heavy, is_pure, threshold_for
from anabranch.compiler.events import Fork
from anabranch.compiler.guards import apply, attempt, worth_forking
from anabranch.compiler.signals import Release
from anabranch.graph.nodes import (
    Assign,
    Block,
    Break,
    Constant,
    Host,
    If,
    Node,
    Scope,
    Value,
    values_read,
)

#: In nanoseconds: the await may well be over at once, and then the fork is all loss.
_SHORTEST_WORK = 2e6
#: Copying and comparing an element takes a nanosecond or two.
_LEAST_COST = 6.0


def overlap(host: Host, run: Sequence[Node], mentions: Counter[Value]) -> tuple[Node, int] | None:
    """A node that stands for `host` and for so many of the nodes that follow it."""

    def independent(node: Node) -> bool:
        return is_pure(node) and not any(value in host.outputs for value in values_read(node))

    nodes = list(takewhile(independent, run))
    while nodes and not is_heavy(nodes[-1]):
        nodes.pop()
    if not nodes:
        return None
    flow = Dataflow(nodes, mentions)
    given, cost = flow.given(), sum(job.cost for job in flow.jobs)
    # A snapshot of a whole array is too dear for a row of it, and has another identity.
    if cost < _LEAST_COST or any(
        job.rule == "is" or (job.rule in PICKING and job.node.inputs[0] not in flow.makers)
        for job in flow.jobs
    ):
        return None

    scope = Scope(source=nodes[-1].source)
    sizing = flow.sizing_values(job for job in flow.jobs if job.cost)
    large = worth_forking(scope.body, threshold_for(_SHORTEST_WORK, cost), sizing)
    checks: Block = []
    plain = worth_forking(checks, 0, given)
    copyable = apply(checks, "can_snapshot", apply(checks, "make_tuple", *given))
    checks.append(Assign((large,), (apply(checks, "and", plain, copyable),)))
    scope.body += [
        If(large, checks),
        If(large, _speculate(host, flow, given, scope), [host]),
        *nodes,
    ]
    return scope, len(nodes)


def _speculate(host: Host, flow: Dataflow, given: Sequence[Value], scope: Scope) -> Block:
    block: Block = []
    snapshots = {value: apply(block, "snapshot", value) for value in given}
    for job in flow.jobs:
        job.node.inputs = tuple(snapshots.get(value, value) for value in job.node.inputs)
    fork = Fork(flow.jobs, dict.fromkeys(flow.jobs, 1), flow.commit.sources)
    results = [value for value in flow.commit.sources if value in flow.makers]
    temporaries = (*fork.shared, *snapshots.values())
    joined = fork.join
    groups = [apply(joined, "make_tuple", *each) for each in (snapshots.values(), given, results)]
    valid = apply(joined, "still_valid", *groups)
    done = Release((*results, *snapshots.values()))
    joined.append(If(valid, [flow.commit, done, Break(scope)], [done]))
    # The verifier lets an error reach the handler from anywhere in a fork, even from before the
    # await. So the await's result is given a slot that is set throughout, and is restored from it.
    awaited = tuple(Value() for _ in host.outputs)
    restore = Assign(host.outputs, awaited)
    block += [Assign(awaited, (Constant(),) * len(awaited)), Release(fork.shared), *fork.start]
    return [*block, replace(host, outputs=awaited), restore, attempt(joined, temporaries), restore]
