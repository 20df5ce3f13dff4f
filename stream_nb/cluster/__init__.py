"""Kafka, for everything but the two agents: topics, offsets, the control log and dead letters."""
