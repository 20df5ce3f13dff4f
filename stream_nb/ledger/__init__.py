"""Which labels count. Start at `claim`, then `revision`."""
