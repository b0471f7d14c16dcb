"""Moves an OpenClaw installation to Baton. `translate.py` makes a plan, and `writing.py` carries it out."""
