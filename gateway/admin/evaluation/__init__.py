"""`baton eval`: measures what a model keeps of a long conversation."""
