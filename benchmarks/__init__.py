"""Timings beside peers. Run one from the checkout with `python -m benchmarks.NAME`."""
