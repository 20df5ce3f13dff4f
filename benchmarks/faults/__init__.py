"""Breaks a running deployment at random, and checks that no count is wrong and no prediction missing."""
