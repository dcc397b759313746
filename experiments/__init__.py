"""Studies. Run one from the checkout with `python -m experiments.NAME`."""
