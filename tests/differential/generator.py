"""Writes random programs, each a module with `program`, `arguments(N)` and `SIZES`."""

import re

from hypothesis import strategies as st

from tests.differential import grammar
from tests.differential.compare import load, quietly
from tests.differential.values import LAYOUTS

_PLACEHOLDER = re.compile(r"<([A-Za-z]+|[+*&])>")
_COUNTERS = ("i0", "i1", "i2")
_VARIABLES = [name for names in grammar.VARIABLES.values() for name in names]
_PARAMETERS = ", ".join(["rounded", "N", *_VARIABLES, "f0", "f1", "items", "kept", "table"])
_LOCALS = ["pair, maybe, caught = (x0, 1), None, 0", " = ".join(_COUNTERS) + " = 0"]
_RETURN = f"return {', '.join(_VARIABLES)}, pair, maybe, caught, {', '.join(_COUNTERS)}"


def _indented(lines):
    return [f"    {line}" for line in lines]


class Writer:
    """Tries each statement out on live values as it goes, so that most programs run to the end."""

    def __init__(self, random, namespace):
        self.random = random
        self.namespace = namespace
        self.loops = 0

    def expand(self, template, depth=2):
        return _PLACEHOLDER.sub(lambda found: self.expression(found[1], depth), template)

    def expression(self, kind, depth):
        if kind == "i":
            return self.random.choice(_COUNTERS[: max(self.loops, 1)])
        if kind.isupper() and kind.lower() in grammar.VARIABLES:
            return self.random.choice(grammar.VARIABLES[kind.lower()])
        if kind in grammar.BRANCHES and depth > 0 and self.random.random() < 0.7:
            return self.expand(self.random.choice(grammar.BRANCHES[kind]), depth - 1)
        return self.expand(self.random.choice(grammar.LEAVES[kind]), depth - 1)

    def valid(self, templates, trial="{}", trips=3):
        """An instance of one of the templates that does not raise in a few trips."""
        while True:
            text = self.expand(self.random.choice(templates), self.random.choice((1, 2, 2, 3)))
            before = dict(self.namespace)
            try:
                for trip in range(trips):
                    self.namespace.update(dict.fromkeys(_COUNTERS, trip))
                    exec(trial.format(text), self.namespace)
            except Exception:
                self.namespace.update(before)
            else:
                return text

    def condition(self):
        return self.valid(["<c>"], "bool({})")

    def block(self, depth, most=3):
        count = self.random.randint(1, most)
        return _indented(line for _ in range(count) for line in self.statement(depth))

    def statement(self, depth):
        weights = {self.simple: 24, self.rounded: 1, self.hazard: 0.1}
        if self.loops:
            weights[self.jump] = 1.5
        if depth > 0:
            weights |= {self.branch: 5, self.match: 1, self.attempt: 1.5}
            if self.loops < len(_COUNTERS):
                weights[self.loop] = 3
        return self.random.choices(list(weights), list(weights.values()))[0](depth - 1)

    def simple(self, depth):
        return self.valid(grammar.STATEMENTS).split("; ")

    def rounded(self, depth):
        return [f"rounded.append({self.valid(grammar.ROUNDED)})"]

    def hazard(self, depth):
        return [self.expand(self.random.choice(grammar.HAZARDS), 1)]

    def jump(self, depth):
        leave = self.random.choice(["continue"] * 4 + ["break"] * 4 + [_RETURN])
        late = "" if leave == "continue" else self.expand("<i> > 4 and ")
        return [f"if {late}{self.condition()}:", f"    {leave}"]

    def branch(self, depth):
        lines = [f"if {self.condition()}:", *self.block(depth)]
        if self.random.random() < 0.2:
            lines += [f"elif {self.condition()}:", *self.block(depth)]
        if self.random.random() < 0.6:
            lines += ["else:", *self.block(depth)]
        return lines

    def match(self, depth):
        lines = [f"match {self.valid(['<n> % 4', '<i> % 5', '<k> % 4'])}:"]
        for pattern in ("0", "1 | 3", self.random.choice(["2", "_"])):
            lines += _indented([f"case {pattern}:", *self.block(depth, most=1)])
        return lines

    def attempt(self, depth):
        lines = ["try:", *self.block(depth, 2), *_indented(self.hazard(depth) + self.simple(depth))]
        lines += [f"except {self.random.choice(grammar.CAUGHT)}:", "    caught += 1"]
        for clause in ("else:", "finally:"):
            if self.random.random() < 0.25:
                lines += [clause, *_indented(self.simple(depth))]
        return lines

    def loop(self, depth):
        counter = _COUNTERS[self.loops]
        trips = self.random.choice((2, 3, 6) if self.loops else (7, 12, 30))
        if self.random.random() < 0.3:
            also = self.random.choice(["", f" and ({counter} < 5 or {self.condition()})"])
            # The count comes first, so that `continue` cannot skip it.
            lines = [f"{counter} = 0", f"while {counter} < {trips}{also}:", f"    {counter} += 1"]
        else:
            # Only the outer loop may run N times, or the largest programs would take minutes.
            short = [loop for loop in grammar.LOOPS if "enumerate" not in loop and "N" not in loop]
            loops = short if self.loops else grammar.LOOPS
            headers = [loop.format(i=counter, trips=trips) for loop in loops]
            lines = [self.valid(headers, "{} pass", trips=1)]
        self.loops += 1
        lines += self.block(depth, most=3 if self.loops > 1 else 5)
        self.loops -= 1
        if self.random.random() < 0.15:
            lines += ["else:", *_indented(self.simple(depth))]
        return lines

    def body(self):
        before = [line for _ in range(self.random.randint(0, 2)) for line in self.statement(1)]
        return [*_LOCALS, *before, *self.loop(3), *self.statement(2), _RETURN]


def _arguments(random):
    """The lines of `arguments(N)`."""

    def array(shape, dtypes):
        layout = random.choice(LAYOUTS) if random.random() < 0.35 else "c"
        extreme = 0.2 if random.random() < 0.1 else 0
        dtype = usual if usual in dtypes and random.random() < 0.6 else random.choice(dtypes)
        return f"array({random.randrange(100)}, {shape}, {dtype!r}, {layout!r}, {extreme})"

    def scalar(dtypes):
        return f"array({random.randrange(100)}, 1, {random.choice(dtypes)!r}, 'c', 0.15)[0]"

    usual = random.choice(grammar.DTYPES)
    makers = {
        "n": lambda: random.choice(
            ["0", "1", "7", "27", "-5", random.choice(grammar.LEAVES["big"])]
        ),
        "k": lambda: scalar(grammar.INTEGER_DTYPES),
        "x": lambda: random.choice(["0", "0.5", "-1.25", "True", *[scalar(grammar.DTYPES)] * 3]),
        "v": lambda: array("N", grammar.DTYPES),
        "w": lambda: array("N", grammar.INTEGER_DTYPES),
        "m": lambda: array("(N, N)", grammar.DTYPES),
        "y": lambda: random.choice(["0.5j", scalar(grammar.COMPLEX_DTYPES)]),
        "z": lambda: array("N", grammar.COMPLEX_DTYPES),
        "r": lambda: array(random.choice("014"), grammar.DTYPES),
    }
    values = {name: makers[kind]() for kind, names in grammar.VARIABLES.items() for name in names}
    values |= {"f0": array("N", grammar.FLOAT_DTYPES), "f1": array("(N, N)", grammar.FLOAT_DTYPES)}
    lines = [f"{name} = {value}" for name, value in values.items()]
    aliases = ["v1 = v0", "v2 = v0[::-1]", "v0 = f0", "v1 = m0[1]", "m1 = m0.T", "f0 = f1[:, 0]"]
    lines += [alias for alias in aliases if random.random() < 0.15]
    return [
        *lines,
        "rounded, items, kept, table = [], [1.5], [], {'a': 2}",
        f"return {_PARAMETERS}",
    ]


def write_program(random):
    # The second call finds code that was specialised for the first, perhaps for another size.
    first = random.choice((3, 4, 5, 8, 9, 17, 35))
    sizes = first, random.choice((first, first, 3, 16))
    arguments = "\n".join(["def arguments(N):", *_indented(_arguments(random))])
    namespace = load("\n".join([grammar.PRELUDE, *grammar.HELPERS.values(), arguments]))
    exec("\n".join([f"{_PARAMETERS} = arguments({sizes[0]})", *_LOCALS]), namespace)
    with quietly():
        body = Writer(random, namespace).body()
    program = "\n".join([f"def program({_PARAMETERS}):", *_indented(body)])
    helpers = [source for name, source in grammar.HELPERS.items() if f"{name}(" in program]
    return "\n\n".join([f"{grammar.PRELUDE}SIZES = {sizes}", *helpers, arguments, program]) + "\n"


programs = st.randoms(use_true_random=True).map(write_program)
