"""Handing work over: the one writer, the document, and side sessions."""
