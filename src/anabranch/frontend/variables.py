"""Reads and writes of locals, closure cells and globals."""

import ast
import sys
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from anabranch.frontend.context import (
    NOT_YET_BOUND,
    Environment,
    LocalFunction,
    Lowering,
    Variable,
    lowers,
)
from anabranch.frontend.guards import Hint
from anabranch.frontend.scopes import Names
from anabranch.graph.nodes import Apply, Callee, Constant, Value
from anabranch.ops import UNBOUND, op_for

_CODE_TYPES = (ModuleType, FunctionType, type, np.ufunc, type(np.sum), Callee)
_SAME_FRAME = (ast.ListComp, ast.SetComp, ast.DictComp) if sys.version_info >= (3, 12) else ()
_NEED_A_FRAME = frozenset({"globals", "super", "locals", "vars", "dir", "eval", "exec"})
_LITERAL_TYPES = (type(None), type(...), bool, int, float, complex, str, bytes)


def is_code(item: Any) -> bool:
    """Whether an object is part of the program, to be resolved at capture, and not data."""
    if type(item) is BuiltinFunctionType:
        return item.__self__ is None or isinstance(item.__self__, ModuleType)
    return issubclass(type(item), _CODE_TYPES) or op_for(item) is not None


def is_literal(item: Any) -> bool:
    return all(map(is_literal, item)) if type(item) is tuple else type(item) in _LITERAL_TYPES


def open_scope(
    cx: Lowering,
    node: ast.AST,
    names: Names,
    parent: Environment | None,
    arguments: Mapping[str, Value],
) -> Environment:
    """Make the variables of a call or a comprehension, and bind the parameters."""
    scope = Environment(node, names, parent)
    for name, count in names.bindings.items():
        shared = name in names.shared
        variable = scope.variables[name] = Variable(name, Value(name), owner=scope)
        variable.single = count == 1 and not shared and name not in names.deleted
        variable.volatile = shared or name in names.volatile
        if cx.findings.knows("cell", node, name):
            variable.cell = cx.op("make_cell")
            variable.filled = name in arguments and name not in names.deleted
            if shared:
                variable.slot = None
        if name in arguments:
            _bind_parameter(cx, variable, arguments[name])
        elif variable.slot:
            cx.assign([variable.slot], [NOT_YET_BOUND])
    return scope


def _bind_parameter(cx: Lowering, variable: Variable, value: Value) -> None:
    is_input = cx.frame.parent is None
    if variable.slot and (is_input or (variable.single and value.name)):
        # The caller's variable cannot change during the call, so it serves as it is.
        variable.slot = value
        if variable.single and is_input:
            cx.invariants.add(value)
        elif not variable.single:
            cx.facts.pop(value, None)
        if variable.single and value in cx.facts:
            variable.alias = value
        if variable.cell:
            cx.do("setattr", variable.cell, "cell_contents", value)
    else:
        _write(cx, [variable], [value], trusted=True)


@lowers(ast.Name)
def _name(cx: Lowering, node: ast.Name) -> Value:
    return load(cx, node.id)


def load(cx: Lowering, name: str) -> Value:
    variable = cx.environment.find(name)
    if variable is None:
        return _load_global(cx, name)
    variable.was_read = True
    if variable.slot is None:
        value = variable.alias or _load_cell(cx, variable)
        if variable.fact:
            cx.facts[value] = variable.fact
        return value
    # Checks that turn out to be needless are dropped once the graph is whole.
    cx.do("check_bound" if _is_own(cx, variable) else "check_free", variable.slot, name)
    return variable.alias or (cx.temporary(variable.slot) if variable.volatile else variable.slot)


def _load_cell(cx: Lowering, variable: Variable) -> Value:
    if variable.filled:
        return cx.op("getattr", variable.cell, "cell_contents")
    return cx.op("read_cell", variable.cell, variable.name, _is_own(cx, variable))


def _is_own(cx: Lowering, variable: Variable) -> bool:
    """Whether Python would take it for a local here. That decides the error if it is unbound."""
    scope = cx.environment
    while scope is not variable.owner and scope.parent and isinstance(scope.node, _SAME_FRAME):
        scope = scope.parent
    return scope is variable.owner


def _load_global(cx: Lowering, name: str) -> Value:
    if name == "__debug__":
        return cx.value(__debug__)
    namespace, builtins = cx.frame.namespace, cx.frame.builtins
    if name in namespace or name not in builtins:
        found = resolve_global(cx, namespace, name)
    elif not _hides_builtin(cx, name) and (found := resolve_global(cx, builtins, name)):
        cx.guards.require(f"{name!r} not in {cx.guards.name(namespace)}")
    else:
        return cx.op("global_or_builtin", namespace, builtins, name)
    if found is None and name in builtins:
        cx.guards.require(f"{name!r} in {cx.guards.name(namespace)}")
    return found or cx.op("global", namespace, name)


def _hides_builtin(cx: Lowering, name: str) -> bool:
    # Called as unknown functions, these would quietly look at a frame of ours.
    return name not in _NEED_A_FRAME and _is_rebound(cx, cx.frame.namespace, name)


def _is_rebound(cx: Lowering, namespace: dict[str, Any], name: str) -> bool:
    if namespace is cx.frame.namespace and name in cx.frame.definition.file.rebound_globals:
        return True
    knows = cx.findings.knows
    return knows("rebound", id(namespace), name) or knows("exposed", id(namespace))


def resolve_global(cx: Lowering, namespace: dict[str, Any], name: str) -> Constant | None:
    """A module's function, class or submodule, or one of the constants of NumPy and `math`."""
    if name not in namespace or _is_rebound(cx, namespace, name):
        return None
    item = namespace[name]
    cx.attempt.sightings.look_at(item)
    fixed = namespace.get("__name__") in ("numpy", "math", "cmath") and is_literal(item)
    if not fixed and not is_code(item):
        return None
    cx.guards.same(f"{cx.guards.name(namespace)}[{name!r}]", item)
    return Constant(value=item)


def store(cx: Lowering, name: str, value: Value, *, trusted: bool = False) -> None:
    """Bind a name. `trusted`: what is known of `value` stays true while the name holds it."""
    variable = cx.environment.find(name)
    if variable is None:
        cx.findings.learn("rebound", id(cx.frame.namespace), name)
        cx.do("setitem", cx.frame.namespace, name, value)
    else:
        _write(cx, [variable], [value], trusted=trusted)


def store_together(cx: Lowering, names: Sequence[str], values: Sequence[Value]) -> bool:
    """Bind several names in one parallel assignment, if they are all plain locals."""
    found = [cx.environment.find(name) for name in names]
    variables = [variable for variable in found if variable and not variable.cell]
    if len(set(variables)) < len(names):
        return False
    _write(cx, variables, values, trusted=False)
    return True


def _write(
    cx: Lowering, variables: Sequence[Variable], values: Sequence[Value], *, trusted: bool
) -> None:
    slots, sources = [], []
    last = cx.block[-1] if cx.block else None
    for variable, value in zip(variables, values, strict=True):
        if variable.cell:
            cx.do("setattr", variable.cell, "cell_contents", value)
        if variable.slot is None:
            continue
        fixed = isinstance(value, Constant) or value in cx.invariants
        fact = cx.facts.get(value) if trusted else None
        if variable.single and not variable.was_read:
            if fixed or (isinstance(fact, LocalFunction) and not fact.real):
                variable.alias = value
                cx.markers.add(variable.slot)
            elif fact:
                variable.alias = variable.slot
                cx.facts[variable.slot] = fact
        if isinstance(last, Apply) and value in last.outputs and last.op.name.startswith("call"):
            variable.holds_object = True
        slots.append(variable.slot)
        sources.append(None if variable.slot in cx.markers else value)
    if slots:
        cx.assign(slots, sources)


def delete(cx: Lowering, name: str) -> None:
    variable = cx.environment.find(name)
    if variable is None:
        cx.findings.learn("rebound", id(cx.frame.namespace), name)
        cx.do("delete_global", cx.frame.namespace, name)
        return
    variable.filled = False
    load(cx, name)
    if variable.cell:
        cx.do("delattr", variable.cell, "cell_contents")
    if variable.slot:
        cx.assign([variable.slot], [UNBOUND])


def cell_of(cx: Lowering, name: str) -> Value:
    """The real cell of a variable that an escaping function captures."""
    variable = cx.environment.find(name)
    if variable is None:
        raise cx.refuse(
            f"the scope of {name!r} cannot be worked out",
            "Define the inner function or class at the top level of the module",
        )
    if variable.cell is None:
        assert variable.owner
        cx.findings.learn("cell", variable.owner.node, name)
    return variable.cell or Value()


def closure_of(cx: Lowering, function: Value, hint: Hint, rebound: set[str]) -> Environment:
    """The free variables of a real function. A constant's cells are constants too."""
    scope = Environment(None, Names(), None)
    for at, name in enumerate(hint.seen.__code__.co_freevars):
        cell: Value = Constant(value=hint.seen.__closure__[at])
        if not isinstance(function, Constant):
            cells = cx.part(function, hint, "__closure__")
            cell = cx.part(cells, Hint(f"{hint.path}.__closure__", hint.seen.__closure__), at)
        variable = scope.variables[name] = Variable(name, None, cell)
        try:
            contents = hint.seen.__closure__[at].cell_contents
        except ValueError:
            continue
        cx.attempt.sightings.look_at(contents)
        cell_hint = cx.hint(cell)
        assert cell_hint
        path = f"{cell_hint.path}.cell_contents"
        variable.filled = True
        if name in rebound or not is_code(contents):
            # This only fails, by raising, once the cell is empty.
            cx.guards.require(f"({path} is None or True)")
        elif isinstance(cell, Constant) or type(contents) is not FunctionType:
            cx.guards.same(path, contents)
            variable.alias = Constant(value=contents)
        else:
            variable.alias = cx.derive("getattr", cell, "cell_contents")
            # One path for each function, or a recursive closure would have endless ones.
            first = cx.attempt.functions.setdefault(id(contents), Hint(path, contents))
            cx.guards.require(f"{path} is {first.path}")
            cx.facts[variable.alias] = first
    return scope
