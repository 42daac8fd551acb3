"""The user's own code, with the time that each line took."""

import os
import textwrap
from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from anabranch.source import Source
from anabranch.traces import analysis
from anabranch.traces.analysis import Line, Profile
from anabranch.traces.records import Records
from anabranch.traces.views import base
from anabranch.traces.views.summary import branch_facts, loop_facts, main_branches


def source(records: Records, width: int) -> Iterator[RenderableType]:
    profiles = analysis.profiles(records)
    lines = analysis.hot_lines(profiles)
    if not lines:
        yield Text("The traced programs have no source lines. See the listing view.", "dim")
        return
    palette, notes = base.Palette(lines), _notes(profiles)
    whole, most = sum(line.time for line in lines), max(lines[0].time, 1)
    files: dict[str, list[Line]] = defaultdict(list)
    for line in lines:
        files[line.file].append(line)
    for index, (file, costs) in enumerate(files.items()):
        texts = {n: t for p in profiles for n, t in p.listing.lines.get(file, {}).items()}
        header = ["time", "", "hits", "line" if texts else "node", ""]
        table = base.grid("right", "left", "right", "right", "rest", header=header)
        previous = None
        for line, text in _rows(costs, texts) if texts else _nodes(costs, profiles):
            if texts and previous and line.number > previous + 1:
                table.add_row("", "", "", Text("…", "dim"), "")
            previous, colour = line.number, palette(line.source)
            remarks = notes.get((file, line.number, line.text), ())
            table.add_row(
                Text(base.duration(line.time), colour) if line.time else "",
                base.bar(line.time / most, 16 if width >= 100 else 5, colour),
                f"{line.count:,}" if line.count else "",
                Text(str(line.number), "dim"),
                base.plain(text, "dim") if line.skipped and not remarks else base.code(text),
            )
            indent = " " * (len(text) - len(text.lstrip()))
            for remark in remarks:
                table.add_row("", "", "", "", Text.assemble(indent, "╰ ", remark, style=base.WARN))
        if index:
            yield Text()
        share = base.percent(sum(line.time for line in costs), whole)
        yield base.heading(os.path.basename(file), f"{share} of the time" if len(files) > 1 else "")
        yield table


def _rows(costs: list[Line], texts: dict[int, str]) -> Iterator[tuple[Line, str]]:
    """The lines of a file in order, each with its text less the indent that they all have."""
    by_number = {line.number: line for line in costs}
    numbers = _shown(set(by_number), texts)
    dedented = textwrap.dedent("\n".join(texts.get(n, "") for n in numbers)).split("\n")
    for number, text in zip(numbers, dedented, strict=False):
        yield by_number.get(number) or Line(costs[0].file, number, text), text


def _nodes(costs: list[Line], profiles: list[Profile]) -> Iterator[tuple[Line, str]]:
    """The nodes of a model in the order of its tasks, with subgraphs indented."""
    waiting = {line.source: line for line in costs}
    for site, _ in (pair for profile in profiles for pair in profile.sourced()):
        place = site.source
        if place and (line := waiting.pop(Source(place.file, place.line, place.function), None)):
            depth = 0
            while place := place.caller:
                depth += 1
            yield line, "  " * depth + line.text


def _notes(profiles: list[Profile]) -> dict[tuple[str, int, str], list[Text]]:
    notes = defaultdict(list)
    for profile in profiles:
        for where, text in (
            *((loop.source, loop_facts(loop)) for loop in profile.loops()),
            *((branch.source, branch_facts(branch)) for branch in main_branches(profile)),
        ):
            if where:
                notes[where.file, where.line, profile.text(where)].append(text)
    return notes


def _shown(with_tasks: set[int], texts: dict[int, str]) -> list[int]:
    """The lines that have tasks, the short gaps between them, and the `def` above each group."""
    shown = set(with_tasks)
    for number in with_tasks:
        above = number - 1
        while above in texts and above not in with_tasks and not _is_def(texts[above]):
            above -= 1
        if above in texts:
            shown.update(range(above, number))
    return sorted(shown)


def _is_def(text: str) -> bool:
    return text.lstrip().startswith(("def ", "async def "))
