"""Keeping a conversation within its window: compaction, memory, recall and handoff."""
