"""Embedding tables for ids that come and go."""
