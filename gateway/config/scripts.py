"""Finding the scripts in a command line, so that no tool can change what the host will run."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

_SCRIPT = re.compile(r".+\.(sh|bash|py|[mc]?[jt]s|rb|pl|php|awk|jar)")
_RUNS_THE_NEXT_WORD = re.compile(r"(.*/)?((ba|z|da)?sh|python[\d.]*|node|ruby|perl|source|\.)")


def shell_words(command: str) -> list[str]:
    lexer = shlex.shlex(command.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return command.split()


def scripts_in(words: Sequence[str], folder: Path) -> Iterator[Path]:
    """Data files stay writable: a heartbeat has to be able to empty the list that its gate looks at."""
    for before, word in zip([";", *words], words, strict=False):
        is_program = "/" in word and not before.strip(";&|(")
        if not word.startswith("-") and (
            is_program or _SCRIPT.fullmatch(word) or _RUNS_THE_NEXT_WORD.fullmatch(before)
        ):
            yield folder / (Path(word).expanduser() if word.startswith("~/") else word)
