"""Calling models: one protocol, two clients, one retry policy."""
