"""Trigonometric and hyperbolic functions."""

__all__: list[str] = []
