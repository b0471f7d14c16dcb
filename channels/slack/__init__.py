"""Slack, over Socket Mode."""

from channels.slack.channel import SlackChannel

__all__ = ["SlackChannel"]
