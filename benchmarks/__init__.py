"""Turnkeeper beside its peers, on one mock model. Run `python -m benchmarks --help`."""
