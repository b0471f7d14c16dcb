"""Turns files that people send into what a model can take in."""
