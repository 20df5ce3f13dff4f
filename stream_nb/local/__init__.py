"""Kafka, Redis and workers as child processes, for `demo`, `dev`, the tests and the benchmarks."""
