"""Joining, splitting and rearranging tensors."""

__all__: list[str] = []
