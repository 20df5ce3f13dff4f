"""The wire format. Start at `inputs` for what comes in, and `prediction` for what goes out."""
