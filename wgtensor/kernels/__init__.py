"""Picks and launches WGSL kernels. Nothing here records a gradient."""
