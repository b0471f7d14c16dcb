"""Markdown tables on standard output, progress on standard error."""

import argparse
import sys
from collections.abc import Sequence


class Table:
    def __init__(self, *columns: str) -> None:
        self._lines: list[Sequence[str]] = [columns, ["---"] * len(columns)]
        self.missed = False

    def add(self, *cells: str) -> None:
        self._lines.append(cells)

    def verdict(self, met: bool) -> str:
        self.missed |= not met
        return "met" if met else "**missed**"

    def show(self, *notes: str) -> None:
        print(*(f"| {' | '.join(line)} |" for line in self._lines), sep="\n", end="\n\n")
        if notes:
            print(*(f"- {note}" for note in notes), sep="\n", end="\n\n")


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def positive(text: str) -> int:
    """The type of a size on the command line."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
