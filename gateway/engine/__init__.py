"""Takes messages in, runs sessions and answers chat commands."""
