"""The HTTP server on the `web` port: the API, webhooks, health, metrics and the dashboard."""
