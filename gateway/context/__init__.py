"""What a model is given to read, and what is kept when it no longer fits."""
