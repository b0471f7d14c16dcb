"""Child tasks, batches and messages between sessions. All are rows in the store, which `settle` advances."""
