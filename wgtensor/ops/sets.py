"""Distinct elements."""

__all__: list[str] = []
