"""Keeps a conversation within its window, and what must outlast that: compaction, memory, recall and handoff."""
