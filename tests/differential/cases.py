"""Checks many small cases against NumPy with few compiles.

A case is an expression, or statements and then an expression with "; " between them.
"""

import math

import numpy as np

from tests.differential.compare import (
    EXACT,
    Raised,
    compiled,
    difference,
    load,
    outcome,
    sharing_difference,
)


def function_of(cases, parameters, **names):
    """A function that returns a tuple with the value of each case."""
    lines = [f"def cases({', '.join(parameters)}):"]
    for number, case in enumerate(cases):
        *statements, expression = case.split("; ")
        lines += [f"    {line}" for line in (*statements, f"result{number} = {expression}")]
    lines.append(f"    return {''.join(f'result{number}, ' for number in range(len(cases)))}")
    return load("\n".join(lines) + "\n", np=np, math=math, **names)["cases"]


def check_cases(cases, make_calls, *, valid_only=False, **names):
    """Each case, under eager native code, does what NumPy does in each call.

    `cases` is a list, or a dict that gives each its tolerance. `make_calls()` gives a list of
    new operands by name. With `valid_only`, cases that raise in every call are left out.
    """
    tolerances = cases if isinstance(cases, dict) else dict.fromkeys(cases, EXACT)
    parameters = list(make_calls()[0])
    together, alone = [], []
    for case in tolerances:
        function = function_of([case], parameters, **names)
        raised = [isinstance(outcome(function, call.values()), Raised) for call in make_calls()]
        if not any(raised):
            together.append(case)
        elif not (valid_only and all(raised)):
            alone.append([case])
    groups = [group for group in (together, *alone) if group]
    assert groups
    faults = {}
    for group in groups:
        function = function_of(group, parameters, **names)
        with compiled(function, "eager") as ours:
            for mine, theirs in zip(make_calls(), make_calls()):
                got, want = outcome(ours, mine.values()), outcome(function, theirs.values())
                for case, found in _differences(group, tolerances, (got, mine), (want, theirs)):
                    if found and case not in faults:
                        faults[case] = f"{case}: {found}, given {_brief(theirs)}"
    assert not faults, "\n".join(faults.values())


def _differences(cases, tolerances, ours, numpys):
    (got, mine), (want, theirs) = ours, numpys
    whole = cases[0] if len(cases) == 1 else "all cases together"
    if isinstance(got, Raised) or isinstance(want, Raised):
        yield whole, difference(got, want)
    else:
        got, want = dict(zip(cases, got)), dict(zip(cases, want))
        for case in cases:
            yield case, difference(got[case], want[case], tolerances[case])
        yield whole, sharing_difference(mine | got, theirs | want)
    for name in theirs:
        yield whole, difference(mine[name], theirs[name], where=f"afterwards, {name}")


def _brief(operands):
    return ", ".join(
        f"{name}: {value.dtype}{list(value.shape)} strides {value.strides}"
        if isinstance(value, np.ndarray)
        else f"{name} = {value!r}"
        for name, value in list(operands.items())[:3]
    )
