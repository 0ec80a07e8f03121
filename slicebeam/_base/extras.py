"""Imports a library that only one of our extras installs."""

import importlib
from types import ModuleType

from slicebeam.errors import JobError

# The extras that this process has used. A launcher has its workers install them.
used: set[str] = set()


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """`purpose` starts the error for a missing library, as in "lake/users: a Delta table"."""
    used.add(extra)
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise JobError(
            f"{purpose} needs the library {module.partition('.')[0]}, which cannot be imported ({error}).\n"
            f"Install it, on every worker too: pip install 'slicebeam[{extra}]'"
        ) from error
