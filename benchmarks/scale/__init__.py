"""`python -m benchmarks.scale`: the figures of docs/deployment.md."""
