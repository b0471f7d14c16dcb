"""Handoff documents, which let another session or tool carry on with a conversation's work."""
