"""Which names a function binds, and how."""

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from anabranch.gil import breathe

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass
class Names:
    #: How many places bind or delete each local.
    bindings: Counter[str] = field(default_factory=Counter)
    declared_global: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    #: Targets of a walrus, which can change in the middle of an expression.
    volatile: set[str] = field(default_factory=set)
    #: Locals that a nested function or generator expression may rebind.
    shared: set[str] = field(default_factory=set)
    #: Locals that are assigned a generator expression.
    generators: set[str] = field(default_factory=set)


def parameters(node: FunctionNode) -> list[ast.arg]:
    """In the order of the signature."""
    given = node.args
    ordered = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [parameter for parameter in ordered if parameter]


def body_of(node: FunctionNode) -> list[ast.stmt]:
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return node.body


def _own_nodes(function: FunctionNode) -> Iterator[ast.AST]:
    """The nodes that bind in a function's own scope."""
    pending: list[ast.AST] = list(body_of(function))
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, FunctionNode):
            pending += [node.args, *getattr(node, "decorator_list", ())]
        elif isinstance(node, ast.ClassDef):
            pending += [*node.bases, *node.keywords, *node.decorator_list]
        elif isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        else:
            pending += ast.iter_child_nodes(node)


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return node.id
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.MatchMapping():
            return node.rest
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
    return None


def function_names(function: FunctionNode) -> Names:
    names = Names(Counter(parameter.arg for parameter in parameters(function)))
    declared_nonlocal = set()
    for node in _own_nodes(function):
        if name := _bound_by(node):
            names.bindings[name] += 1
        match node:
            case ast.Global():
                names.declared_global.update(node.names)
            case ast.Nonlocal():
                declared_nonlocal.update(node.names)
            case ast.Assign(targets=[ast.Name(id=str(name))], value=ast.GeneratorExp()):
                names.generators.add(name)
            case ast.NamedExpr():
                names.volatile.add(node.target.id)
            case ast.Name(id=str(name), ctx=ast.Del()) | ast.ExceptHandler(name=str(name)):
                names.deleted.add(name)
            case ast.GeneratorExp():
                inner = (item for item in ast.walk(node) if isinstance(item, ast.NamedExpr))
                names.shared.update(item.target.id for item in inner)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.shared |= _nonlocals_in(node)
                names.deleted |= names.shared & _deleted_in(node)
    for name in names.declared_global | declared_nonlocal:
        del names.bindings[name]
    return names


def only_forwards_keywords(function: FunctionNode) -> bool:
    """Whether a function's `**kwargs` is only ever passed on, so that nothing can change it."""
    name = function.args.kwarg and function.args.kwarg.arg
    nodes = list(ast.walk(function))
    uses = {node for node in nodes if isinstance(node, ast.Name) and node.id == name}
    return uses <= {node.value for node in nodes if isinstance(node, ast.keyword) and not node.arg}


def suspends(tree: ast.AST) -> bool:
    waits = ast.Await | ast.AsyncFor | ast.AsyncWith
    return any(isinstance(n, waits) or getattr(n, "is_async", False) for n in ast.walk(tree))


def comprehension_names(node: Comprehension) -> Names:
    targets = (item for clause in node.generators for item in ast.walk(clause.target))
    return Names(Counter(name for item in targets if (name := _bound_by(item))))


def _nonlocals_in(tree: ast.AST) -> set[str]:
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.Nonlocal))
    return {name for node in statements for name in node.names}


def _deleted_in(tree: ast.AST) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Del)}


def mangle_private_names(tree: ast.AST) -> None:
    """Rewrite `__x` in a class `C` to `_C__x`, as Python's compiler does."""
    pending = [(tree, "")]
    while pending:
        breathe()
        node, owner = pending.pop()
        inner = node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner
        if owner and not isinstance(node, ast.keyword | ast.alias):
            for key in ("id", "attr", "arg", "name", "rest"):
                if isinstance(name := getattr(node, key, None), str):
                    setattr(node, key, _mangled(name, owner))
            if isinstance(node, ast.Global | ast.Nonlocal):
                node.names = [_mangled(name, owner) for name in node.names]
        elif isinstance(node, ast.alias):
            node.asname = node.asname and _mangled(node.asname, owner)
        for child in ast.iter_child_nodes(node):
            pending.append((child, inner if isinstance(child, ast.stmt) else owner))


def _mangled(name: str, owner: str) -> str:
    private = owner and name.startswith("__") and not name.endswith("__")
    return f"_{owner}{name}" if private else name
