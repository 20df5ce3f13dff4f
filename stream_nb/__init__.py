"""Streaming Naive Bayes on Kafka and Redis."""
