"""From documents to feature ids and values. Start at `extract`."""
