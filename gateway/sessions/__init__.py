"""From an arriving message to the end of its run."""
