"""PyTorch's spellings, wherever NumPy has no such name or argument."""
