"""What a deployment does with Kafka and Redis together, without Faust. Start at `deployment`."""
