"""Markdown in, messages that a platform accepts out. Each platform's `render.split` is built from these."""
