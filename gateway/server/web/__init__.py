"""What is served on the `web` port."""
