"""The costliest kernels."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from anabranch.traces import analysis
from anabranch.traces.records import Records, Site, Total
from anabranch.traces.views import base
from anabranch.traces.views.base import duration, plain

_MOST_ROWS = 15


def kernels(records: Records, width: int) -> Iterator[RenderableType]:
    profiles = analysis.profiles(records)
    palette = base.Palette(analysis.hot_lines(profiles))
    groups: dict[object, list[tuple[Site, Total]]] = defaultdict(list)
    for index, profile in enumerate(profiles):
        for at, (site, total) in enumerate(profile.work):
            groups[index, at if total.fused is None else ~total.fused].append((site, total))
    rows = sorted(groups.values(), key=lambda group: -_time(group))
    if not rows:
        yield Text("No kernel ran.", "dim")
        return
    shown, wide = rows[:_MOST_ROWS], width >= 120
    header = ["line", "", "time", "calls", "each", "on", "kernel"]
    table = base.grid("left", "left", "right", "right", "right", "left", "rest", header=header)
    for group in shown:
        site, total = max(reversed(group), key=lambda pair: pair[1].time)
        time, colour = _time(group), palette(site.source)
        table.add_row(
            base.place(site.source, colour, 24 if wide else 18) or Text(f"stream {site.stream}"),
            base.bar(time / max(_time(rows[0]), 1), 12 if wide else 4, colour),
            duration(time),
            f"{total.count:,}",
            Text(duration(time / total.count), "dim"),
            base.processor(total.native, total.count) if site.kind == "Kernel" else "host",
            _name(group, wide),
        )
    share = base.percent(sum(map(_time, shown)), sum(map(_time, rows)))
    note = f"{len(shown)} of {len(rows):,}, with {share} of the time" if shown != rows else ""
    if not wide and any(len(group) > 1 for group in shown):
        note = f"{note} · +N: fused with N more".lstrip(" ·")
    yield base.heading("Kernels", note)
    yield table


def _name(group: list[tuple[Site, Total]], wide: bool) -> Text:
    """Fused kernels go by those that matter most, and by the types of the costliest."""
    main = sorted(reversed(group), key=lambda pair: -pair[1].time)
    names = list(dict.fromkeys(base.op_name(site.name) for site, _ in main))
    text = plain("+".join(names[: 4 if wide else 1]))
    if len(group) > 1:
        text.append(f" ({len(group)} fused)" if wide else f" +{len(group) - 1}", base.GOOD)
    types = main[0][1].detail
    if not wide or types.startswith("->"):
        types = types.rpartition("-> ")[2]
    return text + plain(f"  {types}" if wide else f" {types}", "dim")


def _time(group: list[tuple[Site, Total]]) -> int:
    return sum(total.time for _, total in group)
