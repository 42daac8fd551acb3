"""Finds the syntax tree of a function, and proves that it is the code that Python would run."""

import __future__

import ast
import contextlib
import dis
import functools
import inspect
import linecache
import os
import sys
import sysconfig
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType

from anabranch.errors import CompileError
from anabranch.frontend import scopes
from anabranch.frontend.scopes import FunctionNode
from anabranch.gil import breathe

Nested = FunctionNode | ast.ClassDef | ast.GeneratorExp
_LIBRARY_FOLDERS = (
    os.path.join(sysconfig.get_path("stdlib"), ""),
    os.path.join(os.path.dirname(os.path.dirname(__file__)), ""),
    "<frozen ",
)


def refusal(file: str, line: int, problem: str, remedy: str) -> CompileError:
    text = linecache.getline(file, line).strip()
    quoted = f"\n    {text}" if text else ""
    return CompileError(f"{file}:{line}: {problem}.{quoted}\n  {remedy}.")


class SourceFile:
    """The text of a module or a notebook cell."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self._compiled: dict[tuple[int, int, bool], CodeType] = {}
        tree = ast.parse(text, name)
        self._first_lines = [_first_line(statement) for statement in tree.body]
        scopes.mangle_private_names(tree)
        self._functions: dict[int, list[FunctionNode]] = {}
        #: Names that some function of the file rebinds, perhaps while a graph is running.
        self.rebound_globals: set[str] = set()
        self.rebound_cells: set[str] = set()
        for node in ast.walk(tree):
            breathe()
            if isinstance(node, FunctionNode):
                self._functions.setdefault(_first_line(node), []).append(node)
            elif isinstance(node, ast.Global):
                self.rebound_globals.update(node.names)
            elif isinstance(node, ast.Nonlocal):
                self.rebound_cells.update(node.names)

    def find(self, code: CodeType) -> FunctionNode | None:
        """The node that compiles to exactly `code`."""
        nodes = self._functions.get(code.co_firstlineno)
        if not nodes:
            return None
        statement = sum(line <= code.co_firstlineno for line in self._first_lines) - 1
        # A notebook compiles statement by statement, which can give other bytecode.
        for part in (-1, statement):
            for parent in _family(self._compile(part, code)):
                if not any(_same(item, code) for item in parent.co_consts):
                    continue
                if len(nodes) == 1:
                    return nodes[0]
                places = [place for place, item in _made_by(parent) if _same(item, code)]
                return next((n for n in nodes for place in places if _is_at(n, place)), None)
        return None

    def _compile(self, part: int, like: CodeType) -> CodeType:
        flags = like.co_flags & __future__.annotations.compiler_flag
        rewriter = sys.modules.get("_pytest.assertion.rewrite")
        rewritten = rewriter is not None and any("@pytest_ar" in c.co_names for c in _family(like))
        key = (part, flags, rewritten)
        if key not in self._compiled:
            source: str | ast.Module = self.text
            if part >= 0 or rewritten:
                source = ast.parse(self.text, self.name)
                if part >= 0:
                    source.body = source.body[part : part + 1]
                if rewriter and rewritten:
                    # pytest changes the `assert` statements of a test module as it imports it.
                    rewriter.rewrite_asserts(source, self.text.encode(), self.name)
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            self._compiled[key] = compile(source, self.name, "exec", flags, dont_inherit=True)
        return self._compiled[key]


@dataclass(eq=False)
class Definition:
    node: FunctionNode
    code: CodeType
    file: SourceFile

    @functools.cached_property
    def names(self) -> scopes.Names:
        return scopes.function_names(self.node)

    @property
    def is_async(self) -> bool:
        return isinstance(self.node, ast.AsyncFunctionDef)

    @property
    def is_generator(self) -> bool:
        return bool(self.code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR))

    @functools.cached_property
    def has_loop(self) -> bool:
        loops = ast.For | ast.AsyncFor | ast.While | ast.comprehension
        return any(isinstance(node, loops) for node in ast.walk(self.node))

    @functools.cached_property
    def has_busy_loop(self) -> bool:
        """Whether it has a loop that never awaits, and so would hold up an event loop."""
        loops = ast.For | ast.While | scopes.Comprehension
        return any(
            isinstance(node, loops) and not scopes.suspends(node) for node in ast.walk(self.node)
        )

    @functools.cached_property
    def _nested(self) -> dict[int | None, list[tuple[dis.Positions, CodeType]]]:
        by_line: dict[int | None, list[tuple[dis.Positions, CodeType]]] = {}
        for parent in _family(self.code):
            for place, code in _made_by(parent):
                by_line.setdefault(place.lineno, []).append((place, code))
        return by_line

    def codes_at(self, node: Nested) -> list[CodeType]:
        """The code objects of something nested. There are none if Python found it unreachable."""
        return [code for place, code in self._nested.get(node.lineno, ()) if _is_at(node, place)]


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))


def _family(code: CodeType) -> Iterator[CodeType]:
    pending = [code]
    while pending:
        yield (code := pending.pop())
        pending += [item for item in code.co_consts if isinstance(item, CodeType)]


def _same(item: object, code: CodeType) -> bool:
    if not isinstance(item, CodeType) or item.co_firstlineno != code.co_firstlineno:
        return False
    # `types.coroutine` and some decorators change a flag or a name, and nothing that runs.
    flags = item.co_flags | (code.co_flags & inspect.CO_ITERABLE_COROUTINE)
    return item.replace(co_name=code.co_name, co_flags=flags) == code


def _made_by(parent: CodeType) -> Iterator[tuple[dis.Positions, CodeType]]:
    if any(isinstance(item, CodeType) for item in parent.co_consts):
        for instruction in dis.get_instructions(parent):
            if isinstance(instruction.argval, CodeType) and instruction.positions:
                yield instruction.positions, instruction.argval


def _is_at(node: Nested, place: dis.Positions) -> bool:
    return place == (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)


#: A tree lasts as long as some code that was found in it. Definitions go by their code's id.
_source_files: weakref.WeakValueDictionary[tuple[str, str], SourceFile]
_source_files = weakref.WeakValueDictionary()
_definitions: dict[int, Definition] = {}


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    if id(code) not in _definitions:
        # This lets a module's loader supply the text, as it does from a zip file.
        linecache.lazycache(code.co_filename, function.__globals__)
        # It gets a copy of the code, or it would keep its own key alive.
        _definitions.setdefault(id(code), _find_definition(code.replace()))
        weakref.finalize(code, _definitions.pop, id(code), None).atexit = False
    return _definitions[id(code)]


def _find_definition(code: CodeType) -> Definition:
    name = code.co_filename
    for stale in (False, True):
        if stale:
            linecache.checkcache(name)
        text = "".join(linecache.getlines(name))
        with contextlib.suppress(SyntaxError, ValueError):
            file = _source_files[name, text] = _source_files.get((name, text)) or SourceFile(
                name, text
            )
            if node := file.find(code):
                return Definition(node, code, file)
    if text:
        problem = f"the source of {code.co_name} no longer matches the code that was imported"
        remedy = "Reload the module or restart Python, and turn off import hooks that rewrite it"
    else:
        problem = f"the source of {code.co_name} cannot be read"
        remedy = "Define the function in a file or a notebook cell"
    raise refusal(name, code.co_firstlineno, problem, remedy)


def is_users(function: FunctionType, package: str = "") -> bool:
    """Whether a function is the user's, or of `package`, rather than of an installed library."""
    if package and package != __name__.partition(".")[0] and package_of(function) == package:
        return True
    file = function.__code__.co_filename
    installed = "site-packages" in file or "dist-packages" in file
    return not installed and not file.startswith(_LIBRARY_FOLDERS)


def package_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__", "")).partition(".")[0]
