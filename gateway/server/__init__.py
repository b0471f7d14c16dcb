"""The running process: it builds every part and connects them."""
