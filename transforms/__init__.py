"""Beam transforms over the library."""

__all__: list[str] = []
