"""Avro, Protobuf and JSON Schema in Confluent's framing. Start at `framing`; the rest needs the extra `registry`."""
