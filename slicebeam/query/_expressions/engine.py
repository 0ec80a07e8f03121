"""A DuckDB that can reach nothing outside itself, and that answers alike on every machine."""

import os
import re
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from slicebeam._base.extras import import_extra
from slicebeam._base.text import printable

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Cursor

_CONFIG = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    # Otherwise a table's name may stand for a Python variable.
    "python_enable_replacements": False,
    "temp_directory": "",
    # The runner gives each core a task.
    "threads": 1,
    "arrow_large_buffer_size": True,
}
# The default zone and calendar are the machine's. A deeper expression's tree would overflow Python's stack.
_SETTINGS = "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET max_expression_depth = 200"
_SHOWN_CHARACTERS = 300


def library() -> ModuleType:
    return import_extra("duckdb", "sql", 'a query with "where" or "expr"')


def new_cursor() -> "Cursor":
    """One thread's connection, which is to be closed."""
    cursor = _database(os.getpid()).cursor()
    cursor.execute(_SETTINGS).fetchall()
    return cursor


@cache
def _database(process: int) -> "Cursor":
    """Starting one costs as much as a million rows do, so each process keeps its own."""
    return library().connect(config=_CONFIG)


def complaint(error: Exception | str) -> str:
    """DuckDB's message as one line, without the statement that it quotes or its advice on settings."""
    first, _, rest = str(error).partition("\n")
    first = re.sub(r"^[A-Za-z ]+ Error: |\. Use (TRY\(|\"SET ).*", "", first)
    guess = f" {rest.splitlines()[0]}" if rest.startswith("Did you mean") else ""
    return printable((first + guess)[:_SHOWN_CHARACTERS]).rstrip(".!")
