"""The commands; start at `main.py`. Each imports what it needs only when it runs, so that start-up stays quick."""
