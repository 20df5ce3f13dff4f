"""Finding the documents of labels that came without one. Start at `matcher`."""
