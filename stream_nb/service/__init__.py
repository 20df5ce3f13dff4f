"""What a deployment does with Kafka and Redis together. Synchronous, and free of Faust."""
