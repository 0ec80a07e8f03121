"""Example queries: running their plans, and the files that hold their results."""

from slicebeam.query._engine import run_plan
from slicebeam.query._selector import fuse_example_selector
from slicebeam.query._write import write_results

__all__ = ["fuse_example_selector", "run_plan", "write_results"]
