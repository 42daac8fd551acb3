"""The benchmark's results as tables."""

from collections.abc import Callable
from statistics import geometric_mean
from typing import NamedTuple

from rich import box
from rich.table import Table

from benchmarks.contenders import NO_NATIVE, NO_NATIVE_ONE_STREAM, ONE_STREAM, OURS, PEERS
from benchmarks.contest import Result


class Column(NamedTuple):
    heading: str
    #: A number, a word to show in its place, or None.
    cell: Callable[[Result], float | str | None]
    is_ratio: bool = False


def _amount(contender, measure="seconds", unit=1e-3, heading=None):
    def cell(result):
        if contender in result.refused:
            return "refuses"
        value = getattr(result, measure).get(contender)
        return None if value is None else value / unit

    return Column(heading or contender, cell)


def _speedup(heading, *rivals, measure="seconds", ours=OURS):
    def cell(result):
        if ours in result.wrong:
            return "WRONG"
        times = getattr(result, measure)
        best = min((times[rival] for rival in rivals if rival in times), default=None)
        return best and best / times[ours]

    return Column(heading, cell, is_ratio=True)


_TABLES = {
    "awaited, median ms": [
        *map(_amount, (OURS, "NumPy", *PEERS)),
        _speedup("vs NumPy", "NumPy"),
        _speedup("vs best", "NumPy", *PEERS),
    ],
    "default streams against one, median ms": [
        _amount(ONE_STREAM),
        _speedup("default's gain", ONE_STREAM),
        _amount(NO_NATIVE_ONE_STREAM),
        _amount(NO_NATIVE),
        _speedup("its gain", NO_NATIVE_ONE_STREAM, ours=NO_NATIVE),
    ],
    "first call in a new process, compiler included": [
        *(_amount(name, "first_call_seconds", heading=f"{name} ms") for name in (OURS, "JAX")),
        _speedup("vs JAX", "JAX", measure="first_call_seconds"),
        *(_amount(name, "peak_bytes", 1e6, f"{name} peak +MB") for name in (OURS, "NumPy")),
    ],
}


def tables(results):
    """The tables for one suite at one scale, leaving out what was not measured."""
    peerless = not any(peer in result.seconds for result in results for peer in PEERS)
    for title, columns in _TABLES.items():
        cells = {column: [column.cell(result) for result in results] for column in columns}
        cells = {
            column: values
            for column, values in cells.items()
            if any(isinstance(value, float) or value == "refuses" for value in values)
            and not (peerless and column.heading == "vs best")
        }
        if cells:
            yield _table(
                f"{results[0].suite} at scale {results[0].scale:g}: {title}", results, cells
            )


def _table(title, results, cells):
    table = Table(
        title=title, title_justify="left", box=box.SIMPLE, padding=0, min_width=len(title)
    )
    table.show_footer = len(results) > 1 and any(column.is_ratio for column in cells)
    table.add_column("program", "geometric mean\nworst\nahead", no_wrap=True)
    for column, values in cells.items():
        table.add_column(
            column.heading, _summary(values) if column.is_ratio else "", justify="right"
        )
    for row, result in enumerate(results):
        table.add_row(
            result.name, *(_text(values[row], column) for column, values in cells.items())
        )
    return table


def _summary(values):
    ratios = [value for value in values if isinstance(value, float)]
    ahead = sum(ratio > 1 for ratio in ratios)
    return f"{geometric_mean(ratios):.2f}x\n{min(ratios):.2f}x\n{ahead} of {len(ratios)}"


def _text(value, column):
    if not isinstance(value, float):
        return value or ""
    return f"{value:.2f}x" if column.is_ratio else f"{value:.{2 if value < 10 else 1}f}"
