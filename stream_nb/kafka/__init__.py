"""Kafka, for everything but the two agents. Start at `client`."""
