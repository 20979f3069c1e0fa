"""GPU time for each kernel."""

__all__: list[str] = []
