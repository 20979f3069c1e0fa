"""Questions about types, and the inspection API."""

__all__: list[str] = []
