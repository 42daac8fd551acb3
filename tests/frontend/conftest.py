import copy
import importlib.util
import itertools
import textwrap

import pytest

import anabranch as ab
from tests.frontend.support import assert_same, outcome

_numbers = itertools.count()


@pytest.fixture
def jit(processors):
    return lambda function: ab.jit(function).options(processors=processors)


@pytest.fixture
def agree(jit):
    """Check that a function under jit does what it does undecorated, for each argument tuple."""

    def check(function, *calls):
        compiled = jit(function)
        for arguments in calls or [()]:
            theirs, ours = copy.deepcopy(arguments), copy.deepcopy(arguments)
            expected = outcome(function, theirs)
            assert_same(outcome(compiled.run_sync, ours), expected)
            assert_same(ours, theirs)
        return expected

    return check


@pytest.fixture
def module(tmp_path):
    """Import some text as a module of the user's."""

    def load(text):
        path = tmp_path / f"made_{next(_numbers)}.py"
        path.write_text(textwrap.dedent(text))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        loaded = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(loaded)
        return loaded

    return load
