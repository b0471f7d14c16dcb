"""Children, batches and talk between sessions. All of it is rows in the store, moved on by `settle`."""
