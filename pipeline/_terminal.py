"""What the commands show to people. Users' text is never read as markup or as control codes."""

import io
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from slicebeam._text import printable
from slicebeam.pipeline._values import shown_value


def show(shown: RenderableType) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file gets UTF-8 in any locale, as a job file must be.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    # In a pipe nothing is wrapped or cut to fit.
    console = Console(
        highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 10_000
    )
    console.print(shown, soft_wrap=isinstance(shown, Text))


def facts(headline: str, values: Mapping[str, str | None]) -> Text:
    """A headline over aligned labels and values. A value may have several lines, and None is left out."""
    text = Text.assemble((headline, "bold"))
    width = max(map(len, values), default=0)
    for label, value in values.items():
        for number, line in enumerate([] if value is None else value.split("\n")):
            text.append(f"\n  {printable(label) if number == 0 else '':{width}}  ", "dim")
            text.append(printable(line))
    return text


def grid(headings: Sequence[str], lines: Sequence[Sequence[str]]) -> RenderableType:
    """A table, without the columns that are empty throughout."""
    used = [index for index in range(len(headings)) if any(line[index] for line in lines)]
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for index in used:
        table.add_column(Text(printable(headings[index])), overflow="fold")
    for line in lines:
        table.add_row(*(Text(printable(line[index])) for index in used))
    return table


def stacked(*parts: RenderableType) -> RenderableType:
    """The parts, with a blank line between each two."""
    return Group(*[piece for part in parts for piece in (Text(), part)][1:])


def shown_key(key: str | dict[str, str]) -> str:
    """A key or a cell's name, from its JSON form, in full."""
    return printable(bytes.fromhex(key["hex"]) if isinstance(key, dict) else key)


def shown_json(value: Any) -> str:
    """A value, from its JSON form, shortened."""
    return shown_value(bytes.fromhex(value["hex"]) if isinstance(value, dict) else value)


def short_path(path: str) -> str:
    """Relative, if it lies below the working directory."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def at_most(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[: most - 1], f"and {len(lines) - most + 1:,} more"]
