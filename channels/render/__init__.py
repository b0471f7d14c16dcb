"""Markdown in, messages that a platform accepts out. Each platform has a module with a `split` function."""
