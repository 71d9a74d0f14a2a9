"""Measurements beside the peers: `python -m benchmarks` and `python -m benchmarks.soak`."""
