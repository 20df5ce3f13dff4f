"""Test-then-train over a file: its figures, thresholds and report."""
