"""Finding the op that made a NaN or an infinity."""

__all__: list[str] = []
