"""Times wgtensor beside a peer. Run `python -m benchmarks --help` from the repository root."""
