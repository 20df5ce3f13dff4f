"""Reads users' files of documents as messages. Start at `reader.DocumentFile`."""
