"""Proves each family of tuned kernels on the user's own adapter, when a program first needs it."""
