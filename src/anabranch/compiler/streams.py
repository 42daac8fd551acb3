"""Gives independent heavy work to side streams.

Types and sizes are unknown until run time, so a run of pure nodes is kept in two forms:

    try:
        if worth_forking(operands): fork; join; commit the results; skip the rest
    except Exception: drop the fork's temporaries
    the run as it was

The guard proves that the operands are plain, which makes the ops pure. An error in the forked form
falls through to the sequential one, which raises the earliest error and leaves every variable as
Python would.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from anabranch.compiler.dataflow import (
    DESCRIBING,
    Dataflow,
    Job,
    ancestors_first,
    is_heavy,
    is_pure,
    reads_outside,
    threshold_for,
)
from anabranch.compiler.events import Fork
from anabranch.compiler.guards import apply, attempt, worth_forking
from anabranch.compiler.lanes import Lanes, duration
from anabranch.compiler.overlap import overlap
from anabranch.compiler.signals import Release
from anabranch.gil import breathe
from anabranch.graph.nodes import (
    Apply,
    Block,
    Break,
    Constant,
    Graph,
    Host,
    If,
    Node,
    Scope,
    Value,
    all_blocks,
    values_read,
    values_written,
)

#: In nanoseconds: about three times what a fork costs.
_SHORTEST_CHAIN = 5e5
#: Planning one run is quadratic at worst, so longer ones are cut.
_LONGEST_RUN = 2048
#: What an index is made of, besides shapes.
_INDEXING = frozenset(
    {"getitem", "slice", "make_tuple", "int", "add", "sub", "mul", "floordiv", "mod", "neg"}
)
#: The rules that work row by row: by default, or when they are given an axis.
_ALONG_THE_LAST_AXIS = frozenset({"sort", "fft", "fft2"})
_ALONG_AN_AXIS = _ALONG_THE_LAST_AXIS | {"median", "cumsum"}


def assign_streams(graph: Graph, streams: int) -> None:
    blocks = list(all_blocks(graph))
    if streams < 2 or not any(is_heavy(node) for block in blocks for node in block):
        return
    mentions = Counter(graph.inputs)
    for block in blocks:
        for node in block:
            breathe()
            mentions.update((*values_read(node), *values_written(node)))
    for block in blocks:
        result: Block = []
        for movable, group in groupby(block, _is_movable):
            nodes = list(group)
            if not movable:
                result += nodes
                continue
            for start in range(0, len(nodes), _LONGEST_RUN):
                _add_run(result, nodes[start : start + _LONGEST_RUN], streams, mentions)
        block[:] = result


def _is_movable(node: Node) -> bool:
    breathe()
    return is_pure(node) or reads_outside(node)


def _add_run(block: Block, run: Block, streams: int, mentions: Counter[Value]) -> None:
    heavy = [position for position, node in enumerate(run) if is_heavy(node)]
    if len(heavy) > 1:
        start, stop = _span(run, heavy[0], heavy[-1])
        if forked := _fork(run[start:stop], streams, mentions):
            block += [*run[:start], forked, *run[stop:]]
            return
    last = block[-1] if block else None
    if heavy and isinstance(last, Host) and last.awaits and (both := overlap(last, run, mentions)):
        block[-1], taken = both
        run = run[taken:]
    block += run


def _span(run: Block, start: int, last: int) -> tuple[int, int]:
    """The heavy nodes, with the first one's expression and what follows on from them.

    Any other node would only give the guard more operands to refuse.
    """
    wanted = set(values_read(run[start]))
    while start and (made := values_written(run[start - 1])):
        if not all(value in wanted and value.name is None for value in made):
            break
        start -= 1
        wanted.update(values_read(run[start]))
    known: set[Value] = set()
    for position in range(start, len(run)):
        node = run[position]
        variables = [value for value in values_read(node) if not isinstance(value, Constant)]
        if position > last and (reads_outside(node) or not known.issuperset(variables)):
            return start, position
        known.update(variables, values_written(node))
    return start, len(run)


def _fork(run: Block, streams: int, mentions: Counter[Value]) -> Node | None:
    flow = Dataflow(run, mentions)
    given = flow.given()
    views = _views_to_measure(flow)
    flow.take_out(views)
    lanes = Lanes(flow.jobs, min(streams, len(flow.jobs)))
    if not lanes.overlaps:
        return None
    tests = Counter(filter(None, (_size_test(flow, jobs) for jobs in lanes.jobs_by_lane())))
    if tests.total() < 2:
        return None

    scope = Scope(source=next(node.source for node in run if is_heavy(node)))
    fork = Fork(lanes.order, lanes.lane, flow.commit.sources)
    first = [*flow.outside_reads, *(job.node for job in views)]
    early = tuple(value for node in first for value in node.outputs)
    results = set(flow.commit.sources)
    done = Release((*early, *(value for value in fork.shared if value in results)))
    # The first release frees nothing. It shows liveness that these slots' lives begin here.
    forked = [Release(fork.shared), *fork.start, *fork.join, flow.commit, done, Break(scope)]

    body: Block = [*flow.outside_reads]
    second_lowest = sorted(threshold for threshold, _ in tests.elements())[1]
    by_rows = all(_works_by_rows(job.node) for job in flow.jobs if job.cost)
    plain = worth_forking(body, second_lowest, given, **({"by_rows": True} if by_rows else {}))
    measured: Block = [job.node for job in views]
    same_test = all(set(values) == set(given) for _, values in tests)
    if same_test or second_lowest == 0:
        measured += forked
    else:
        measured.append(If(_two_lanes_pass(measured, tests), forked))
    body += [If(plain, measured), Release(early)]
    scope.body = [attempt(body, (*early, *flow.makers)), *run]
    return scope


def _works_by_rows(node: Apply) -> bool:
    """Whether a native kernel shares the op among the workers, given a matrix."""
    if len(node.inputs) == 1:
        return node.op.rule in _ALONG_THE_LAST_AXIS
    axis = node.inputs[-1]
    is_last = isinstance(axis, Constant) and type(axis.value) is int and axis.value in (1, -1)
    return node.op.rule in _ALONG_AN_AXIS and node.keywords == ("axis",) and is_last


def _views_to_measure(flow: Dataflow) -> list[Job]:
    """The indexing that heavy jobs start from. It runs first: a row of a large array is small."""
    simple: set[Job] = set()
    for job in flow.jobs:
        indexing = job.node.op.name in _INDEXING or job.rule in DESCRIBING
        if indexing and simple.issuperset(job.parents):
            container = flow.makers.get(job.node.inputs[0]) if job.rule == "getitem" else None
            if container is None or container.rule == "getitem" or container.rule in DESCRIBING:
                simple.add(job)
    feeding = ancestors_first((job for job in flow.jobs if job.cost), set())
    views = [job for job in feeding if job in simple and job.rule == "getitem"]
    return sorted(ancestors_first(views, set()), key=lambda job: job.number)


SizeTest = tuple[int, tuple[Value, ...]]


def _size_test(flow: Dataflow, lane: Sequence[Job]) -> SizeTest | None:
    """A lane is worth its stream if one of these values has this many elements."""
    heavy = [job for job in lane if job.cost]
    if any(job.cost == float("inf") for job in heavy):
        return 0, ()
    values = flow.sizing_values(heavy)
    if not values:
        return None
    return threshold_for(_SHORTEST_CHAIN, sum(map(duration, lane)) / len(heavy)), tuple(values)


def _two_lanes_pass(block: Block, tests: Counter[SizeTest]) -> Value:
    passed: Value = Constant(value=0)
    for (threshold, values), lanes in tests.items():
        test = worth_forking(block, threshold, values)
        for _ in range(min(lanes, 2)):
            passed = apply(block, "add", passed, test)
    return apply(block, "ge", passed, 2)
