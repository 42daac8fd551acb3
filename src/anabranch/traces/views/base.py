"""What the views share: colours, numbers, bars, tables, and the renderable itself."""

import io
import os
import shutil
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.jupyter import JupyterMixin
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from anabranch.source import Source
from anabranch.traces.analysis import Line
from anabranch.traces.views.pictures import save_picture

#: Mid-tones, which read on dark and on light backgrounds. The hottest lines get these, in order.
HOT = ("#ee7b4f", "#e3b341", "#46b98c", "#52a5e8", "#b088e0")
NEUTRAL = "#8590a2"
GOOD, BAD, WARN = "#46b98c", "#ef5f6b", "#e3b341"
ON_COLOUR = "#15181e"

#: A terminal would obey these, and a name or a source line may hold them.
_CONTROLS = {code: "?" for code in (*range(32), *range(127, 160))} | {9: " ", 10: " "}
_ASCII = str.maketrans("█▇▆▅▄▃▂▁▓▒░━╸─│└┬┴┼├┤╭╰►·…µ●", "####____%:~=--|++++++++>..u*")


class View(JupyterMixin):
    """Drawn when it is shown, for the width that there is."""

    def __init__(self, draw: Callable[[int], Iterable[RenderableType]]) -> None:
        self._draw = draw

    @classmethod
    def of(cls, part: RenderableType) -> "View":
        """Anything, with a view's care for plain terminals and pipes."""
        return cls(lambda width: [part])

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        options = options.update(height=None, highlight=False, markup=False)
        for part in self._draw(options.max_width):
            for line in console.render_lines(part, options, pad=False):
                while line and not line[-1].text.strip():
                    line.pop()
                for index, (text, style, _) in enumerate(line, 1):
                    text = text.rstrip() if index == len(line) else text
                    if options.ascii_only:
                        text = text.translate(_ASCII).encode("ascii", "replace").decode()
                    yield Segment(text, style)
                yield Segment.line()

    def save(self, path: str | os.PathLike[str], width: int = 100) -> None:
        """Write this view to a `.svg` or `.html` file."""
        save_picture(self, path, width)

    def __str__(self) -> str:
        file = io.StringIO()
        width = shutil.get_terminal_size().columns
        Console(file=file, width=width, color_system=None, force_jupyter=False).print(self)
        return file.getvalue().removesuffix("\n")


class Palette:
    """Gives a source line the same colour in every view."""

    def __init__(self, lines: list[Line]) -> None:
        self._colours = {x.source: colour for x, colour in zip(lines, HOT, strict=False) if x.time}

    def __call__(self, source: Source | None) -> str:
        if source is None:
            return NEUTRAL
        node, line = (
            Source(source.file, source.line, source.function),
            Source(source.file, source.line),
        )
        return self._colours.get(node) or self._colours.get(line, NEUTRAL)


def plain(text: object, style: str = "") -> Text:
    """The user's text as it was typed: never markup, and never a terminal's command."""
    return Text(str(text).expandtabs(4).translate(_CONTROLS), style)


def place(source: Source | None, style: str = "", most: int = 24) -> Text:
    """`file.py:line`. A long name loses its start, as the line number matters most."""
    text = str(source or "")
    return plain(text if len(text) <= most else f"…{text[1 - most :]}", style)


@lru_cache(maxsize=1)
def _python() -> Syntax:
    return Syntax("", "python", theme="ansi_dark")


def code(line: str) -> Text:
    text = _python().highlight(plain(line[:400]).plain)
    text.rstrip()
    return text


def one_line(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def heading(title: str, note: str = "") -> Text:
    return one_line(Text.assemble(plain(title, "bold"), plain(f"  {note}", "dim")))


def grid(*columns: Literal["left", "right", "rest"], header: Iterable[str] = ()) -> Table:
    """Rows of one line each. The `rest` columns share the width that the others leave."""
    titles = list(header)
    table = Table(
        box=None,
        padding=(0, 2, 0, 0),
        pad_edge=False,
        expand="rest" in columns,
        show_header=bool(titles),
        header_style="dim",
    )
    for kind, title in zip(columns, titles or [""] * len(columns), strict=True):
        justify: Literal["left", "right"] = "right" if kind == "right" else "left"
        table.add_column(title, justify=justify, no_wrap=True, ratio=1 if kind == "rest" else None)
    return table


def bar(share: float, width: int, colour: str) -> Text:
    halves = max(round(min(share, 1) * width * 2), share >= 0.01)
    return Text(("━" * (halves // 2) + "╸" * (halves % 2)).ljust(width), colour)


def duration(nanoseconds: float) -> str:
    return _scaled(nanoseconds, ("ns", "µs", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def _scaled(value: float, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:.3g} {units[-1]}" if value < 999.5 else f"{value:,.0f} {units[-1]}"


def percent(part: float, whole: float) -> str:
    """Never rounds to none or to all what was only nearly so."""
    share = 100 * part / whole if whole else 0
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def op_name(name: str) -> str:
    return name.removeprefix("np.").lstrip(".@") or name


def processor(native: int, whole: int) -> Text:
    """Where nearly all of some calls, or of some time, went."""
    if not whole:
        return Text()
    if native < 0.05 * whole:
        return Text("numpy", "dim")
    return Text("native" if native > 0.95 * whole else "both", GOOD)
