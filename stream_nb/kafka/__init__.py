"""Access to Kafka, except for the worker's consumers and its producer. Start at `client`."""
