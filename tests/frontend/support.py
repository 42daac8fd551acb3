import numpy as np

from anabranch.errors import CompileError
from anabranch.frontend import capture
from anabranch.frontend.context import walk
from anabranch.graph.nodes import Apply


def described(error):
    if error is None:
        return None
    inner = [described(part) for part in getattr(error, "exceptions", ())]
    return type(error), inner, described(error.__cause__), described(error.__context__)


def outcome(function, arguments):
    try:
        return "returned", function(*arguments)
    except CompileError:
        raise
    except Exception as error:
        return "raised", described(error)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs), (ours, theirs)
    if isinstance(theirs, np.ndarray | np.generic | float):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, strict=True)
    elif isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs), (ours, theirs)
        for pair in zip(ours, theirs):
            assert_same(*pair)
    elif isinstance(theirs, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif type(theirs).__eq__ is object.__eq__ and hasattr(theirs, "__dict__"):
        assert ours is theirs or assert_same(vars(ours), vars(theirs)) is None
    else:
        assert ours == theirs, (ours, theirs)


def nodes_of(function, *arguments):
    return list(walk(capture(function, arguments).graph.body))


def ops_of(function, *arguments):
    return [node.op.name for node in nodes_of(function, *arguments) if isinstance(node, Apply)]


def is_fully_inlined(function, *arguments):
    return {"call", "call_dynamic", "make_function"}.isdisjoint(ops_of(function, *arguments))


class Noisy:
    """Logs each test of its truth."""

    def __init__(self, log, name, truth):
        self.log, self.name, self.truth = log, name, truth

    def __bool__(self):
        self.log.append(self.name)
        return self.truth


def noted(log, value):
    log.append(value)
    return value
