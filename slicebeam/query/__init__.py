"""Example queries: running their plans, and the files that hold their results.

From the top layer down: `_engine` runs a plan and `_write` writes results. `_connectors` finds what there is to
read, `_sources` opens it, and `_formats` turns bytes into columns. `_plans` says what a query
asks for, and `_interface` holds the types that all of them share.
"""

from typing import TYPE_CHECKING

from slicebeam._base.lazy import lazy_names

if TYPE_CHECKING:
    from slicebeam.query._engine import run_plan
    from slicebeam.query._plans.selector import fuse_example_selector
    from slicebeam.query._write import write_results

__all__ = ["fuse_example_selector", "run_plan", "write_results"]

# Imported on first use, so that a job file is checked without waiting for Arrow.
_HOMES = {"fuse_example_selector": "_plans.selector", "run_plan": "_engine", "write_results": "_write"}
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
