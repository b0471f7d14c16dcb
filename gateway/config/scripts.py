"""Finds the scripts in a command line, so that no tool can change what the host will run."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

_SCRIPT = re.compile(r".+\.(sh|bash|py|[mc]?[jt]s|rb|pl|php|awk|jar)")
_RUNS_THE_NEXT_WORD = re.compile(r"(.*/)?((ba|z|da)?sh|python[\d.]*|node|ruby|perl)")


def shell_words(command: str) -> list[str]:
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return command.split()


def scripts_in(words: Sequence[str], folder: Path) -> Iterator[Path]:
    """Yield the scripts that a command runs. Data files are left out: a job must be able to edit its gate's input."""
    padded, current = [";", ";", *words], folder
    for two_before, before, word in zip(padded, padded[1:], words, strict=False):
        is_program = "/" in word and _ends_a_command(before)
        is_run = _RUNS_THE_NEXT_WORD.fullmatch(before) or (before in (".", "source") and _ends_a_command(two_before))
        path = Path(word).expanduser() if word.startswith("~/") else Path(word)
        if before == "cd" and _ends_a_command(two_before):
            current /= path
        elif not word.startswith("-") and (is_program or is_run or _SCRIPT.fullmatch(word)):
            yield from {current / path, folder / path}  # The cd may have been in a subshell.


def _ends_a_command(word: str) -> bool:
    return bool(word) and not word.strip(";&|(")
