"""Maintenance of the stored state: backup, restore, prune, erase, and `baton why`."""
