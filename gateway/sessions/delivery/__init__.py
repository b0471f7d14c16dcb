"""Sends the outbox to the platforms, with rate limits, typing indicators and previews."""
