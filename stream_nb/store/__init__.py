"""What Redis holds: ledgers, count tables, offsets and the index of recent documents."""
