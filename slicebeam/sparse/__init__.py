"""Embedding tables for ids that come and go."""

from slicebeam.sparse._table import SparseTable

__all__ = ["SparseTable"]
