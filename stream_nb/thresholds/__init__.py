"""Thresholds on `risk` that meet a policy's targets. No I/O. Start at `choice.py`."""
