"""Compiled building blocks with no knowledge of the domain. Start at `jit`, which compiles every kernel."""
