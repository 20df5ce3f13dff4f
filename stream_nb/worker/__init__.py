"""The Faust apps and their agents. Start at `worker`."""
