"""From text to feature ids. Start at `tokenize`, or at tests/reference/tokenizer.py for the rules in plain Python."""
