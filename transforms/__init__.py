"""Beam transforms over the library, for anyone's pipeline."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slicebeam.transforms._checkpoint import AppendSlices, MergeAppendedSlices
    from slicebeam.transforms._read import ReadExampleQueries
    from slicebeam.transforms._read_table import ReadFromBigtable
    from slicebeam.transforms._write_table import WriteResult, WriteToBigtable

__all__ = [
    "AppendSlices",
    "MergeAppendedSlices",
    "ReadExampleQueries",
    "ReadFromBigtable",
    "WriteResult",
    "WriteToBigtable",
]

# Imported on first use, since the job's graph loads this package and needs none of them.
_MODULES = {
    "AppendSlices": "_checkpoint",
    "MergeAppendedSlices": "_checkpoint",
    "ReadExampleQueries": "_read",
    "ReadFromBigtable": "_read_table",
    "WriteResult": "_write_table",
    "WriteToBigtable": "_write_table",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
