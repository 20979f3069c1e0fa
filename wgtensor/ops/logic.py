"""Comparisons, tests, and logical and bitwise ops."""

__all__: list[str] = []
