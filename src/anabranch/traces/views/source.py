"""The user's own code, with the time that each line took."""

import os
import textwrap
from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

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
    files: dict[str, dict[int, Line]] = defaultdict(dict)
    for line in lines:
        files[line.file][line.number] = line
    for index, (file, costs) in enumerate(files.items()):
        texts = {n: t for p in profiles for n, t in p.listing.lines.get(file, {}).items()}
        numbers = _shown(set(costs), texts)
        dedented = textwrap.dedent("\n".join(texts.get(n, "") for n in numbers)).split("\n")
        header = ["time", "", "hits", "line", ""]
        table = base.grid("right", "left", "right", "right", "rest", header=header)
        for at, (number, text) in enumerate(zip(numbers, dedented, strict=False)):
            if at and number > numbers[at - 1] + 1:
                table.add_row("", "", "", Text("…", "dim"), "")
            line = costs.get(number) or Line(file, number, text)
            colour = palette(line.source)
            never_ran = number in costs and not line.count and (file, number) not in notes
            code = base.plain(text, "dim") if never_ran else base.code(text)
            table.add_row(
                Text(base.duration(line.time), colour) if line.time else "",
                base.bar(line.time / most, 16 if width >= 100 else 5, colour),
                f"{line.count:,}" if line.count else "",
                Text(str(number), "dim"),
                code,
            )
            indent = " " * (len(text) - len(text.lstrip()))
            for note in notes.get((file, number), ()):
                table.add_row("", "", "", "", Text.assemble(indent, "╰ ", note, style=base.WARN))
        if index:
            yield Text()
        share = base.percent(sum(line.time for line in costs.values()), whole)
        yield base.heading(os.path.basename(file), f"{share} of the time" if len(files) > 1 else "")
        yield table


def _notes(profiles: list[Profile]) -> dict[tuple[str, int], list[Text]]:
    notes = defaultdict(list)
    for profile in profiles:
        for where, text in (
            *((loop.source, loop_facts(loop)) for loop in profile.loops()),
            *((branch.source, branch_facts(branch)) for branch in main_branches(profile)),
        ):
            if where:
                notes[where.file, where.line].append(text)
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
