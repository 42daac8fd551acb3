"""The tasks of each stream, with jumps as arrows, hit counts and the shares of the branches."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from anabranch.traces import analysis
from anabranch.traces.analysis import Profile
from anabranch.traces.conditions import UNSETTLED
from anabranch.traces.records import Records
from anabranch.traces.views import base
from anabranch.traces.views.base import duration, percent, plain
from anabranch.traces.views.summary import loop_facts

#: Jumps nested deeper than this get no arrow; their labels still say where they go.
_MOST_TRACKS = 8
_UNPLACED = ("Free", "LabelSet", "LabelGoto")
_BACK, _FORWARD = "#4fb8c4", base.NEUTRAL


def listing(records: Records, width: int) -> Iterator[RenderableType]:
    profiles = analysis.profiles(records)
    palette = base.Palette(analysis.hot_lines(profiles))
    first = True
    for profile in profiles:
        sites = profile.listing.sites
        notes = _label_notes(profile)
        streams: dict[tuple[str, int], list[int]] = defaultdict(list)
        for number, site in enumerate(sites):
            streams[site.function, site.stream].append(number)
        for (function, stream), numbers in streams.items():
            if not any(profile.total(number).count for number in numbers):
                continue
            if not first:
                yield Text()
            first = False
            yield base.heading(function, f"stream {stream}")
            yield _stream(profile, numbers, notes, palette, width)


def _stream(
    profile: Profile, numbers: list[int], notes: dict[int, Text], palette: base.Palette, width: int
) -> RenderableType:
    sites = profile.listing.sites
    wide = width >= 120
    header = ["count", "time", "task", "on", "line", *(["types"] if wide else [])]
    if wide:
        table = base.grid("right", "right", "left", "left", "left", "rest", header=header)
    else:
        table = base.grid("right", "right", "rest", "left", "left", header=header)
    one_file = len({s.source.file for s in sites if s.source}) == 1 and not wide
    previous = None
    for number, arrows in zip(numbers, _gutter(profile, numbers), strict=True):
        site, total = sites[number], profile.total(number)
        if site.kind == "LabelSet":
            text = plain(f"{site.name}:", "bold") + Text("  ") + notes.get(number, Text())
        else:
            style = {"Free": "dim", "Identity": "dim"}.get(site.kind, "")
            text = plain(f"  {site.text}", _BACK if site.targets else style)
        if not total.count:
            text = Text(text.plain, "dim")
        text = arrows + text
        if wide:
            text.truncate(width // 2 - 10, overflow="ellipsis")
        where = Text()
        if site.source and site.source != previous and site.kind not in _UNPLACED:
            previous = site.source
            colour = palette(site.source)
            where = Text(f":{previous.line}", colour) if one_file else base.place(previous, colour)
        table.add_row(
            Text(f"{total.count:,}", "dim" if site.kind == "Free" else "") if total.count else "",
            Text(duration(total.time), palette(site.source)) if total.time else "",
            text,
            base.processor(total.native, total.count) if site.kind == "Kernel" else "",
            where,
            *([plain(total.detail, "dim")] if wide else []),
        )
    return table


def _label_notes(profile: Profile) -> dict[int, Text]:
    """At each label: the trips of its loop, and the share of each switch that went to it."""
    notes = defaultdict(list, {loop.header: [loop_facts(loop)] for loop in profile.loops()})
    for number, total in profile.totals.items():
        site = profile.listing.sites[number]
        for target, arm, count in zip(site.targets, site.arms, total.taken, strict=False):
            arm = "" if arm == UNSETTLED else f"{arm} · "
            notes[target].append(plain(f"{arm}{percent(count, total.count)}", base.WARN))
    return {number: Text(", ").join(texts) for number, texts in notes.items()}


def _gutter(profile: Profile, numbers: list[int]) -> list[Text]:
    """All the jumps to one label share a track; shorter arrows lie nearer the text."""
    sites = profile.listing.sites
    origins: dict[int, list[int]] = defaultdict(list)
    for number in numbers:
        for target in sites[number].targets:
            if target != number + 1 and numbers[0] <= target <= numbers[-1]:
                origins[target].append(number)
    reach = {to: range(min(to, *froms), max(to, *froms) + 1) for to, froms in origins.items()}
    tracks: list[dict[int, int]] = []
    for target in sorted(reach, key=lambda to: len(reach[to])):
        track = next((t for t in tracks if not any(row in t for row in reach[target])), None)
        if track is None and len(tracks) < _MOST_TRACKS:
            tracks.append(track := {})
        if track is not None:
            track.update(dict.fromkeys(reach[target], target))

    def colour(target: int) -> str:
        if not any(profile.total(origin).count for origin in origins[target]):
            return "dim"
        return _BACK if max(origins[target]) >= target else _FORWARD

    colours = {target: colour(target) for target in reach}
    rows = []
    for row in numbers:
        text, crossing, arrives = Text(), "", False
        for track in reversed(tracks):
            if row not in track:
                text.append("─" if crossing else " ", crossing)
                continue
            to = track[row]
            if row == to or to in sites[row].targets:
                end = 0 if row == reach[to][0] else 1 if row == reach[to][-1] else 2
                text.append(("┬┴┼" if crossing else "╭╰├")[end], colours[to])
                crossing, arrives = colours[to], arrives or row == to
            else:
                text.append("│", colours[to])
        if tracks:
            text.append("► " if arrives else "─ " if crossing else "  ", crossing)
        rows.append(text)
    return rows
