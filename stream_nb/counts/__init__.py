"""The additive statistics. Start at `counting`, which turns labels into a `Delta`; `counts` sums the deltas."""
