"""Running commands: what they see, how they are held to limits, and how they end."""
