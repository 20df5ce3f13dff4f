"""The default method. Start at `scoring`; docs/calibrated.md has its formulas."""
