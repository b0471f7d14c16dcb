"""What the tools are built on. Nothing here knows of sessions or the store."""
