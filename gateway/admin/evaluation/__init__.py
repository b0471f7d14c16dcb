"""Measuring what a model keeps of a long conversation."""
