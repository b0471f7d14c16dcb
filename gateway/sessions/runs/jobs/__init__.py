"""Scheduled jobs, and the firings of jobs and webhooks."""
