"""What `wgtensor check` runs: every family of kernels against NumPy, and then the adapter's rates."""
