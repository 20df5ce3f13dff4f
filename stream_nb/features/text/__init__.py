"""From text to feature ids. Start at `tokenize`."""
