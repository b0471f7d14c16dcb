"""Search by meaning. This package imports NumPy, so it is loaded only once `memory.embeddings` is set."""
