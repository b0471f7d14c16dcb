"""Claims sessions with work and executes their runs."""
