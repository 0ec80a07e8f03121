"""What the commands show to people. Users' text is never read as markup or as control codes."""

import io
import os
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from slicebeam._base.shown_values import shown_value
from slicebeam._base.text import printable
from slicebeam.bigtable._table.address import with_path

_GAP = 2
# A run's id is this long. A longer word may be split in a table.
_WHOLE_WORD = 25


def show(shown: RenderableType) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file gets UTF-8 in any locale, as a job file must be.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    # In a pipe nothing is wrapped or cut to fit.
    console = Console(
        highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 10_000
    )
    with console.capture() as captured:
        console.print(shown, soft_wrap=isinstance(shown, Text), crop=False)
    # Rich pads every line of a table to the longest.
    print("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), end="", flush=True)


def facts(headline: str, values: Mapping[str, str | None]) -> RenderableType:
    """A headline over aligned labels and values. A value may have several lines, and None is left out."""
    return _Facts(headline, list(values.items()))


def grid(headings: Sequence[str], lines: Sequence[Sequence[str]], wraps: bool = True) -> RenderableType:
    """A table, without the columns that are empty throughout. Where it cannot fit, each line is a list."""
    used = [index for index in range(len(headings)) if any(line[index] for line in lines)]
    cells = [[printable(line[index]) for index in used] for line in (headings, *lines)]
    return _Grid(cells[0], cells[1:], wraps)


@dataclass(frozen=True)
class _Facts:
    headline: str
    values: Sequence[tuple[str, str | None]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        text = Text.assemble((self.headline, "bold"), no_wrap=True, overflow="ignore")
        width = max((len(label) for label, value in self.values if value is not None), default=0)
        for label, value in self.values:
            lines = [] if value is None else value.split("\n")
            parts = [
                part for line in lines for part in _wrapped(printable(line), options.max_width - width - 4)
            ]
            for number, part in enumerate(parts):
                text.append(f"\n  {printable(label) if number == 0 else '':{width}}  ", "dim")
                text.append(part)
        yield text


def _wrapped(line: str, width: int) -> list[str]:
    """Only at spaces, so that a path can be copied."""
    return textwrap.wrap(line, max(width, 1), break_long_words=False, break_on_hyphens=False) or [""]


@dataclass(frozen=True)
class _Grid:
    headings: list[str]
    lines: list[list[str]]
    wraps: bool

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = self._widths(options.max_width - _GAP * len(self.headings))
        if widths is None:
            for first, *rest in self.lines:
                values = zip(self.headings[1:], rest, strict=True)
                yield _Facts(f"  {first}", [(f"  {heading}", value or None) for heading, value in values])
            return
        table = Table(box=None, header_style="dim", padding=(0, 0, 0, _GAP))
        for heading, width in zip(self.headings, widths, strict=True):
            table.add_column(Text(heading), overflow="fold", width=width)
        for line in self.lines:
            table.add_row(*map(Text, line))
        yield table

    def _widths(self, room: int) -> list[int] | None:
        """The widest columns give way, but not so far that a number, a time or a run's id is split."""
        columns = list(zip(self.headings, *self.lines, strict=True))
        widths = [max(map(cell_len, column)) for column in columns]
        longest_words = [max(map(cell_len, " ".join(column).split(" "))) for column in columns]
        least = [min(word, _WHOLE_WORD) for word in longest_words] if self.wraps else widths
        if sum(least) > room:
            return None
        for most in range(min(max(widths, default=0), room), 0, -1):
            fitted = [max(low, min(width, most)) for low, width in zip(least, widths, strict=True)]
            if sum(fitted) <= room:
                return fitted
        return least


def stacked(*parts: RenderableType) -> RenderableType:
    """The parts, with a blank line between each two."""
    return Group(*[piece for part in parts for piece in (Text(), part)][1:])


def shown_key(key: str | dict[str, str]) -> str:
    """A key or a cell's name, from its JSON form, in full."""
    return printable(bytes.fromhex(key["hex"]) if isinstance(key, dict) else key)


def shown_json(value: Any) -> str:
    """A value, from its JSON form, shortened."""
    return shown_value(bytes.fromhex(value["hex"]) if isinstance(value, dict) else value)


def shown_difference(counts: Mapping[str, Any]) -> str | None:
    """What a snapshot run does to the table, from its manifest. None for any other run."""
    if counts["rows_removed"] is None:
        return None
    kinds = ("added", "changed", "removed", "refreshed", "unchanged")
    carried = [f"{counts['rows_carried']:,} carried over"] if counts["rows_carried"] else []
    return ", ".join([*(f"{counts[f'rows_{kind}']:,} {kind}" for kind in kinds), *carried])


def short_path(path: str) -> str:
    """Relative, if it lies below the working directory."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def short_table(url: str | None) -> str | None:
    return url and with_path(url, short_path)


def at_most(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[: most - 1], f"and {len(lines) - most + 1:,} more"]


def shown_shape(shape: Sequence[int | None]) -> str:
    """None stands for the length of a list."""
    return f"[{', '.join('any' if size is None else str(size) for size in shape)}]"


def shown_groups(run: Mapping[str, Any]) -> str | None:
    return (
        None if run["groups"] is None else f"{run['groups']:,} kept, {run['groups_suppressed']:,} suppressed"
    )
