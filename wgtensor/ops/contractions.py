"""Products that lower to matmul."""

__all__: list[str] = []
