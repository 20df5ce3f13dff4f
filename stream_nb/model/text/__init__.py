"""Text to feature ids."""
