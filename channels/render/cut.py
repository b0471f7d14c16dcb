"""Cutting text to a length."""


def pieces(text: str, size: int) -> list[str]:
    return [piece for start in range(0, len(text), size) if (piece := text[start : start + size].strip())]
