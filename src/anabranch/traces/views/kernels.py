"""The costliest kernels."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from anabranch.traces import analysis
from anabranch.traces.records import Records, Site, Total
from anabranch.traces.views import base
from anabranch.traces.views.base import duration, plain

_MOST_ROWS = 20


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
    whole, wide = sum(map(_time, rows)), width >= 120
    header = ["line", "", "time", "calls", "each", "on", "kernel", *(["types"] if wide else [])]
    columns = ["left", "left", "right", "right", "right", "left", *["rest"] * (1 + wide)]
    table = base.grid(*columns, header=header)  # type: ignore[arg-type]
    for group in rows[: _MOST_ROWS if wide else _MOST_ROWS // 2]:
        site, total = max(reversed(group), key=lambda pair: pair[1].time)
        time, colour = _time(group), palette(site.source)
        names = " ".join(each.name.removeprefix("np.") for each, _ in group)
        cells = (
            base.place(site.source, colour, 18) or Text(f"stream {site.stream}"),
            base.bar(time / max(_time(rows[0]), 1), 10 if wide else 4, colour),
            duration(time),
            f"{total.count:,}",
            Text(duration(time / total.count), "dim"),
            base.processor(total.native, total.count) if site.kind == "Kernel" else "loop",
            Text("fused " if len(group) > 1 else "", "dim") + plain(names, "not dim"),
        )
        if wide:
            table.add_row(*cells, plain(total.detail, "dim"))
        else:
            table.add_row(*cells)
            if total.detail:
                table.add_row(*[""] * 6, plain(total.detail, "dim"))
    shown = rows[: _MOST_ROWS if wide else _MOST_ROWS // 2]
    share = base.percent(sum(map(_time, shown)), whole)
    yield base.heading("Kernels", f"{len(shown)} of {len(rows):,}, with {share} of the time")
    yield table


def _time(group: list[tuple[Site, Total]]) -> int:
    return sum(total.time for _, total in group)
