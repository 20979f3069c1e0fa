"""Compiles the kernels of training steps for GPUs that are not here. Run it as `python -m scripts.vendors`."""
