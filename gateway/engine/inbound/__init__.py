"""Turns messages, due jobs and webhook requests into inbox rows."""
