"""A session's folders, and safe access to the files in them."""
