"""Redis: no other package sends it a command. Start at `build`, then `transaction`."""
