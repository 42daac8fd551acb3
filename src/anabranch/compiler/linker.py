"""Names the functions and user kernels of one program, and takes in the programs it calls."""

from collections import Counter, deque
from collections.abc import Iterable

from anabranch.graph.nodes import Callee, Graph
from anabranch.ops import OPS, Op
from anabranch.program.code import Code, Function


class _Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = Counter(taken)

    def claim(self, wanted: str) -> str:
        """The name itself if it is free, or else `name.2`, `name.3` and so on."""
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}.{self._uses[wanted]}"
        self._uses[name] = 1
        return name


class Linker:
    def __init__(self, entry: Graph) -> None:
        self.functions: dict[str, Function | None] = {}
        self.unlowered: deque[tuple[str, Graph]] = deque()
        self._generator = entry.generator
        self._kernels: dict[str, Op] = {}
        self._names: dict[object, str] = {}
        self._op_names = _Names(OPS.keys())
        self._function_names = _Names()
        self.function_name(entry)

    def code(self) -> Code:
        functions = [function for function in self.functions.values() if function]
        return Code(functions, self._kernels, self._generator)

    def op_name(self, op: Op) -> str:
        if OPS.get(op.name) is op:
            return op.name
        if op not in self._names:
            self._names[op] = self._op_names.claim(op.name)
            self._kernels[self._names[op]] = op
        return self._names[op]

    def function_name(self, callee: Graph | Callee) -> str:
        if isinstance(callee, Callee):
            return self._adopt(callee._link()[0])
        if callee not in self._names:
            self._names[callee] = self._reserve(callee.name)
            self.unlowered.append((self._names[callee], callee))
        return self._names[callee]

    def _reserve(self, wanted: str) -> str:
        name = self._function_names.claim(wanted)
        self.functions[name] = None
        return name

    def _adopt(self, code: Code) -> str:
        if code in self._names:
            return self._names[code]
        names = {function.name: self._reserve(function.name) for function in code.functions}

        def op_name(op: str) -> str:
            return self.op_name(code.kernels[op]) if op in code.kernels else op

        for function in code.functions:
            self.functions[names[function.name]] = function.renamed(names, op_name)
        return self._names.setdefault(code, names[code.functions[0].name])
