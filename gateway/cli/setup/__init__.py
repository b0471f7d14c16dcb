"""The steps of `baton init`."""
