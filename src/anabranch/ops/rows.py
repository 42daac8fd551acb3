"""Rows: the dtypes and layouts that a kernel takes, for all its operands together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from anabranch.errors import CompileError

RowLike = str | Sequence[DTypeLike]
DType = np.dtype[Any]

#: A Python number has no dtype of its own, and suits any of these kinds.
_KINDS_FOR_NUMBER = {bool: "b", int: "iufc", float: "fc", complex: "c"}
_WIDENING_KINDS = "iufc"


class Observed(NamedTuple):
    """All that selection looks at in an operand."""

    #: A dtype, or the type of an operand that has none.
    kind: DType | type
    layouts: str = "CF"

    @classmethod
    def of(cls, operand: Any) -> "Observed":
        if isinstance(operand, np.ndarray):
            flags = operand.flags
            return cls(operand.dtype, "C" * flags.c_contiguous + "F" * flags.f_contiguous)
        return cls(operand.dtype if isinstance(operand, np.generic) else type(operand))

    def __str__(self) -> str:
        if isinstance(self.kind, type):
            return "None" if self.kind is type(None) else f"Python {self.kind.__name__}"
        return f"{self.kind} {self.layouts[:1] or 'strided'}"


class Conversion(NamedTuple):
    """What must happen to an operand before a row takes it."""

    position: int
    original: DType
    dtype: DType
    layout: str | None

    @property
    def widens(self) -> int:
        return self.dtype.itemsize - self.original.itemsize

    def __str__(self) -> str:
        changes = [str(self.dtype) if self.dtype != self.original else "", self.layout or ""]
        return f"operand {self.position} to {' '.join(filter(None, changes))}"


class Operand(NamedTuple):
    """One column of a row. No dtype, or no layout, means any."""

    dtype: DType | None
    layout: str | None
    #: "?" if it is optional, "*" if it repeats.
    count: str  # type: ignore[assignment]

    @classmethod
    def parse(cls, spec: DTypeLike) -> "Operand":
        if not isinstance(spec, str):
            return cls(np.dtype(spec), None, "")
        text = spec.strip()
        count = text[-1] if text.endswith(("?", "*")) else ""
        name, *layout = text.removesuffix(count).split()
        if layout not in ([], ["C"], ["F"]):
            raise ValueError(f"the layout is 'C' or 'F', not {' '.join(layout)!r}")
        return cls(None if name == "any" else np.dtype(name), layout[0] if layout else None, count)

    def convert(self, position: int, seen: Observed) -> list[Conversion] | None:
        """No conversion if it fits as it is, and None if none would make it fit."""
        if isinstance(seen.kind, type):
            absent = seen.kind is type(None) and self.count == "?"
            kinds = _KINDS_FOR_NUMBER.get(seen.kind, "")
            return [] if absent or self.dtype is None or self.dtype.kind in kinds else None
        dtype = seen.kind if self.dtype is None else self.dtype
        layout = self.layout if self.layout and self.layout not in seen.layouts else None
        if dtype == seen.kind:
            return [Conversion(position, dtype, dtype, layout)] if layout else []
        same_kind = dtype.kind == seen.kind.kind and dtype.kind in _WIDENING_KINDS
        if same_kind and dtype.itemsize >= seen.kind.itemsize:
            return [Conversion(position, seen.kind, dtype, self.layout)]
        return None

    def __str__(self) -> str:
        dtype = "any" if self.dtype is None else str(self.dtype)
        return " ".join(filter(None, (dtype, self.layout))) + self.count


class Row:
    def __init__(self, spec: RowLike) -> None:
        try:
            columns = (spec.split(",") if spec.strip() else []) if isinstance(spec, str) else spec
            self.operands = [Operand.parse(column) for column in columns]
        except (TypeError, ValueError, SyntaxError) as error:
            raise CompileError(
                f"cannot read the row {spec!r}: {error}.\n"
                "  Write a row like 'float32 C, float32?, int64*'."
            ) from None
        counts = [operand.count for operand in self.operands]
        if counts != sorted(counts, key=["", "?", "*"].index) or counts.count("*") > 1:
            raise CompileError(
                f"the operands of the row {spec!r} are out of order.\n"
                "  Put required ones first, then optional ones, then at most one that repeats."
            )
        self.required = counts.count("")
        self.repeats = "*" in counts

    def conversions(self, operands: Sequence[Observed]) -> list[Conversion] | None:
        """What it takes for this row to serve such operands, or None if it cannot."""
        most = len(operands) if self.repeats else len(self.operands)
        if not self.required <= len(operands) <= most:
            return None
        needed = []
        for position, seen in enumerate(operands):
            found = self.operands[min(position, len(self.operands) - 1)].convert(position, seen)
            if found is None:
                return None
            needed += found
        return needed

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.operands))})"
