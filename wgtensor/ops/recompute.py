"""Trading arithmetic for memory in backward."""

__all__: list[str] = []
