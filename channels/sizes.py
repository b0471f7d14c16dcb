def size_in_words(size: int) -> str:
    """Format a byte count, such as `1.5 MB`. Whole MiB stay MiB, because platforms state their limits that way."""
    if size and size % 2**20 == 0:
        return f"{size // 2**20} MiB"
    for unit, name in ((1_000_000, "MB"), (1000, "kB")):
        if size >= unit:
            return f"{round(size / unit, 1):g} {name}"
    return "1 byte" if size == 1 else f"{size} bytes"
