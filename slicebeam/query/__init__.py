"""Example queries: their plans, and the files that hold their results."""

from slicebeam.query._write import write_results

__all__ = ["write_results"]
