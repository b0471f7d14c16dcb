"""A session's context, its runs, and the delivery of what they say."""
