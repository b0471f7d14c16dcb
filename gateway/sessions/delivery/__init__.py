"""Getting the outbox to the platforms."""
