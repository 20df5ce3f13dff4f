"""Documents as vectors: those that they bring (`packing`), and those that an encoder makes of them (`embedding`)."""
