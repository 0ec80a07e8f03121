"""Reads our own JSON files. One that is newer, damaged or missing is refused, never guessed at."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from slicebeam import _files
from slicebeam._text import printable
from slicebeam.errors import DataError, JobError


@contextmanager
def read_versioned(
    path: str, newest: int, remedy: str, stored: bytes | None = None
) -> Iterator[dict[str, Any]]:
    """The file's keys, read now unless they are `stored`. The block takes them apart, and may fail at that."""
    stored = _files.read_if_present(path) if stored is None else stored
    if stored is None:
        raise DataError(f"{path}: the file is missing.\n{remedy}")
    try:
        keys = json.loads(stored)
        if keys["format_version"] > newest:
            raise JobError(
                f"{path}: this is format version {keys['format_version']}, and this Slicebeam reads up to "
                f"{newest}.\nUpgrade Slicebeam."
            )
        yield keys
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = ".".join(map(str, first["loc"])) + ": " + first["msg"]
        raise DataError(f"{path}: the file is damaged ({printable(cause)}).\n{remedy}") from error
