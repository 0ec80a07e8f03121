"""Exports query results to a TensorFlow checkpoint and to Bigtable."""

from slicebeam.errors import DataError, Error, JobError, UnavailableError

__all__ = ["DataError", "Error", "JobError", "UnavailableError"]
__version__ = "0.1.0"
