"""The estimators with their defaults, beside their peers, on public data."""
