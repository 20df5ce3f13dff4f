"""Thin commands. Each imports what it needs when it runs, so that starting stays quick."""
