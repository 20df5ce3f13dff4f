"""Test-then-train over a file: its figures, thresholds and report. Start at `trial.Evaluation`."""
