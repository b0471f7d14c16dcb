"""Looking after the state: explaining it, copying it, bringing it back and deleting from it."""
