"""Saving and loading tensors."""

__all__: list[str] = []
