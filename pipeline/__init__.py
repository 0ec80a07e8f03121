"""The export job: `load_job` reads a job file, and `export` runs it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slicebeam.pipeline._export import export
    from slicebeam.pipeline._job_file import load_job

__all__ = ["export", "load_job"]

_HOMES = {"export": "_export", "load_job": "_job_file"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `slicebeam --help` does not wait for Beam.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
