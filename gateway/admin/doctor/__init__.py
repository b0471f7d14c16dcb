"""What `baton init`, `baton doctor` and `baton schema` do."""
