"""Benchmarks: `python -m benchmarks [NAME...]`. The results are in docs/performance.md."""
