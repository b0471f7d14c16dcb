"""Runs, their children and jobs, and how each starts, waits and ends."""
