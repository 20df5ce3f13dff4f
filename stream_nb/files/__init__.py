"""Reads users' files of documents as messages. Start at `reader.read_rows`."""
