"""Work that starts by itself, on a schedule."""
