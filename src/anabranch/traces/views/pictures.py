"""Views as SVG and HTML files that need nothing from the network."""

import io
import os
import re
from pathlib import Path

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.terminal_theme import TerminalTheme

_INK = [
    (21, 24, 30), (239, 95, 107), (126, 200, 140), (227, 196, 120),
    (110, 170, 240), (190, 150, 230), (100, 196, 206), (216, 222, 233),
]  # fmt: skip
_THEME = TerminalTheme(_INK[0], _INK[7], _INK, [(133, 144, 162), *_INK[1:]])
_FONTS = '"DejaVu Sans Mono", Menlo, Consolas, monospace'


def save_picture(
    view: RenderableType, path: str | os.PathLike[str], width: int = 100, title: str = ""
) -> None:
    """Write a view to a `.svg` or `.html` file."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".svg", ".html"):
        raise ValueError(f"cannot draw a view as {os.fspath(path)}: name a .svg or a .html file")
    console = Console(
        file=io.StringIO(),
        width=width + 2,
        record=True,
        color_system="truecolor",
        force_jupyter=False,
        legacy_windows=False,
    )
    console.print(Padding(view, (0, 1, 1, 1)))
    if suffix == ".html":
        text = console.export_html(theme=_THEME, inline_styles=True)
    else:
        text = console.export_svg(theme=_THEME, title=title)
        text = re.sub(r"\s*@font-face \{.*?\}", "", text, flags=re.DOTALL)
        text = text.replace("Fira Code, monospace", _FONTS)
    Path(path).write_text(text, encoding="utf-8")
