"""The default view: one screen that says what ran, and which line to look at."""

from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from anabranch.traces import analysis
from anabranch.traces.analysis import Branch, Line, Loop, Profile
from anabranch.traces.records import Records, RunRecord
from anabranch.traces.views import base
from anabranch.traces.views.base import counted, duration, one_line, percent, plain
from anabranch.traces.views.timeline import timeline, waits

_OUTCOME_COLOURS = {"done": base.GOOD, "failed": base.BAD, "cancelled": base.WARN, "running": ""}
_SCREEN = 24
_MOST_ARMS = 5


def summary(records: Records, width: int) -> Iterator[RenderableType]:
    profiles = analysis.profiles(records)
    lines = [line for line in analysis.hot_lines(profiles) if line.time]
    top = [*headline(records), Text(), *timeline(records, width, most_lanes=4)]
    waited = list(waits(records, most=1))
    notes = list(footnotes(records))
    # What is left of the screen is shared by two tables, each under a gap and a heading.
    room = _SCREEN - len(top) - len(waited) - 2 * len(notes) - 4
    flow = _control_flow(profiles, min(max(room - min(len(lines), len(base.HOT)), 2), 8))
    yield from top
    if lines:
        yield Text()
        yield from _hottest(lines, min(max(room - len(flow), 2), len(base.HOT)), width)
    elif any(profile.work for profile in profiles):
        yield Text()
        yield from _hottest_kernels(profiles)
    if flow:
        hidden = sum(len(p.loops()) + len(main_branches(p)) for p in profiles) - len(flow)
        yield Text()
        yield base.heading("Control flow", f"{hidden:,} more in the source view" if hidden else "")
        table = base.grid("left", "left", "rest")
        for where, facts, text in flow:
            facts.truncate(max(width // 2 - 4, 20), overflow="ellipsis")
            table.add_row(where, facts, text)
        yield table
    yield from waited
    for note in notes:
        yield Text()
        yield note


def headline(records: Records) -> Iterator[Text]:
    runs = records.runs
    names = list(dict.fromkeys(run.name for run in runs))
    title = plain(", ".join(names[:2]) + (", …" if names[2:] else ""), "bold")
    title.truncate(32, overflow="ellipsis")
    outcomes: Counter[str] = Counter()
    for run in runs:
        outcomes[run.outcome] += run.runs
    verdict = Text(", ").join(
        Text(f"{count:,} {name}" if outcomes.total() > 1 else name, _OUTCOME_COLOURS[name])
        for name, count in outcomes.items()
    )
    length = duration(max(run.end for run in runs) - min(run.begin for run in runs))
    word = "in" if set(outcomes) == {"done"} else "after"
    if records.window:
        begin, end = (duration(time - records.zero) for time in records.window)
        word, length = "from", f"{begin} to {end}"
        verdict.append(", shown")
    yield one_line(Text.assemble(title, "  ", verdict, f" {word} ", (length, "bold")))
    yield one_line(Text(" · ".join(_facts(records)), "dim"))
    if stopped := next((run for run in runs if run.error), None) or _cancelled(runs):
        sites = records.sites_of(stopped)
        source = None if stopped.stopped_at is None else sites[stopped.stopped_at].source
        where = Text.assemble(base.place(source, "bold"), "  " if source else "")
        colour = _OUTCOME_COLOURS[stopped.outcome]
        yield one_line(where + plain(stopped.error or "is where the work stopped", colour))


def footnotes(records: Records) -> Iterator[Text]:
    dropped = sum(run.dropped for run in records.runs)
    if dropped and records.window:
        yield one_line(Text("In a time range only kept spans count, and some were dropped.", "dim"))
    elif dropped:
        kernels = counted(dropped, "kernel span")
        yield one_line(Text(f"{kernels} dropped; counts and times include them all.", "dim"))


def loop_facts(loop: Loop) -> Text:
    text = Text(counted(loop.trips, "trip"), "bold")
    return text + Text(f" in {loop.entries:,} loops", "dim not bold") if loop.entries > 1 else text


def branch_facts(branch: Branch) -> Text:
    whole = sum(branch.taken.values())
    arms = list(branch.taken.items())
    if len(arms) == 2 and "true" in branch.taken:
        yes = branch.taken["true"]
        if yes in (0, whole):
            times = "" if whole == 1 else f" all {whole:,} times"
            return Text.assemble(("true" if yes else "false", "bold"), times)
        share = f" of {whole:,} ({percent(yes, whole)})"
        return Text.assemble((f"true {yes:,}", "bold"), share)
    if len(arms) <= _MOST_ARMS:
        shares = (Text(percent(count, whole), "bold") for _, count in arms)
        return Text.assemble("cases ", Text(" / ").join(shares))
    busiest = Counter(branch.taken).most_common(3)
    return plain(", ".join(f"{name}: {percent(count, whole)}" for name, count in busiest if count))


def _cancelled(runs: list[RunRecord]) -> RunRecord | None:
    return next((r for r in runs if r.outcome == "cancelled" and r.stopped_at is not None), None)


def _facts(records: Records) -> Iterator[str]:
    kernels = [t for p in analysis.profiles(records) for s, t in p.work if s.kind == "Kernel"]
    calls, native = sum(t.count for t in kernels), sum(t.native for t in kernels)
    yield counted(calls, "kernel") + (f", {percent(native, calls)} native" if native else "")
    if compiling := analysis.state_times(records.runs)["compile"]:
        yield f"{duration(compiling)} compiling"
    if peak := max(run.memory.peak for run in records.runs):
        yield f"peak {base.size(peak)}"


def _hottest(lines: list[Line], most: int, width: int) -> Iterator[RenderableType]:
    palette, whole = base.Palette(lines), sum(line.time for line in lines)
    wide = width >= 120
    table = base.grid(
        "left", "left", "right", "right", *(("right", "left") if wide else ()), "rest"
    )
    for line in lines[:most]:
        colour = palette(line.source)
        extra = (
            Text(counted(line.count, "hit"), "dim"),
            base.processor(line.native_time, line.time),
        )
        table.add_row(
            base.place(line.source, colour),
            base.bar(
                line.time / lines[0].time, 16 if wide else 7 + max(width - 80, 0) // 4, colour
            ),
            percent(line.time, whole),
            duration(line.time),
            *(extra if wide else ()),
            base.code(line.text.strip()),
        )
    yield base.heading("Hottest lines")
    yield table


def _hottest_kernels(profiles: list[Profile]) -> Iterator[RenderableType]:
    """For a program that has no source lines."""
    work = sorted((pair for each in profiles for pair in each.work), key=lambda p: -p[1].time)
    whole = sum(total.time for _, total in work)
    table = base.grid("left", "right", "right", "right", "rest")
    for site, total in work[:4]:
        table.add_row(
            base.bar(total.time / max(work[0][1].time, 1), 10, base.NEUTRAL),
            percent(total.time, whole),
            duration(total.time),
            Text(counted(total.count, "call"), "dim"),
            plain(site.text),
        )
    yield base.heading("Hottest kernels")
    yield table


def main_branches(profile: Profile) -> list[Branch]:
    """The line of a `match` already tells what its cases do."""
    return [
        b for b in profile.branches() if not profile.text(b.source).lstrip().startswith("case ")
    ]


def _control_flow(profiles: list[Profile], most: int) -> list[tuple[Text, Text, Text]]:
    """The outermost loops and the busiest of the rest, in the program's order."""
    found = []
    for index, profile in enumerate(profiles):
        for loop in profile.loops():
            found.append((loop.depth == 1, loop.trips, index, loop.header, loop_facts(loop)))
        for branch in main_branches(profile):
            hits = sum(branch.taken.values())
            found.append((False, hits, index, branch.site, branch_facts(branch)))
    chosen = sorted(found, key=lambda row: row[:2], reverse=True)[:most]
    rows = []
    for *_, index, number, facts in sorted(chosen, key=lambda row: row[2:4]):
        site = profiles[index].listing.sites[number]
        text = profiles[index].text(site.source).strip()
        depth = len(site.loops) - (site.loops[-1:] == (number,))
        what = Text("  " * min(depth, 4)) + (base.code(text) if text else plain(site.text))
        rows.append((base.place(site.source) or Text(f"stream {site.stream}"), facts, what))
    return rows
