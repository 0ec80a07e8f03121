"""Wording that error messages and reports share."""

import difflib
from collections.abc import Iterable

_LISTED_NAMES = 12
_SHOWN_BYTES = 80


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def quote(value: bytes | str) -> str:
    """A key, name or value in double quotes: shortened, and safe to print on a terminal."""
    text = printable(value[:_SHOWN_BYTES])
    return f'"{text}"' + ("..." if len(value) > _SHOWN_BYTES else "")


def printable(value: bytes | str) -> str:
    """The value as text, with escapes for control characters and for bytes that are not UTF-8."""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def one_line(message: object) -> str:
    """A library's message, to stand within a sentence of ours."""
    return printable(" ".join(str(message).split())).rstrip(".")


def listed(names: Iterable[str]) -> str:
    """Quotes the names and joins them with commas. A long list is cut short."""
    every = list(names)
    more = f" and {len(every) - _LISTED_NAMES:,} more" if len(every) > _LISTED_NAMES else ""
    return ", ".join(map(quote, every[:_LISTED_NAMES])) + more if every else "none"


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    every = list(choices)
    by_lower_case = {choice.lower(): choice for choice in every}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return (
        f"Did you mean {quote(by_lower_case[nearest[0]])}?" if nearest else f"Choose from: {listed(every)}."
    )


def byte_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:,.0f} B" if unit == "B" else f"{size:,.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"
