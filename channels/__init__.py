"""Chat platforms behind one protocol. Nothing here imports from `gateway`."""
