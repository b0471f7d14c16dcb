"""Reading the small text files that make up a config."""

from pathlib import Path

from gateway.config.problems import ConfigError, Problem
from gateway.util.text import decode_strictly, plain_newlines

MAX_BYTES = 1_000_000


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise ConfigError(Problem(path, None, "the file is over the limit of 1 MB"))
        text = decode_strictly(raw)
    except OSError as error:
        raise ConfigError(Problem(path, None, f"can't be read: {error.strerror}")) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(Problem(path, line, "this is not UTF-8 or UTF-16 text; save the file as UTF-8")) from None
    return plain_newlines(text)
