"""Reads a file as lines of text for the tools, and applies an edit to its bytes."""

import io
import os
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

from channels.charsets import SAMPLE_BYTES, encoding_of
from gateway.agent.tool import ToolError
from gateway.backends.workspace.placeholders import restored
from gateway.util.secrets import PLACEHOLDER, Redactor
from gateway.util.text import plain_newlines

LINE_CHARS = 4_000
"""A longer line counts as several, so that it can be paged."""
_CHARS_AT_ONCE = 250 * LINE_CHARS
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def lines_of(file: BinaryIO, redact: Callable[[str], str]) -> Iterator[tuple[int, str]]:
    """Each line with its number, ending in a plain newline if it has an end."""
    number = 1
    encoding = _encoding(file)
    with io.TextIOWrapper(file, encoding, errors="replace") as text:
        while line := text.readline(_CHARS_AT_ONCE):
            line = redact(line.removeprefix("\ufeff") if number == 1 else line)
            yield number, line
            number += -(-len(line) // LINE_CHARS)


def edited(file: BinaryIO, old: str, new: str, redact: Redactor, *, may_be_literal: bool) -> bytes:
    """Replace `old` as `lines_of` shows it. Every byte outside the change stays as it was."""
    encoding, content = _encoding(file), file.read()
    errors = "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        stored = content.decode(encoding, errors)
        is_sound = len(stored.encode(encoding, errors)) == len(content)
    except UnicodeError:
        is_sound = False
    if not is_sound:
        raise ToolError(f"That file is not valid {encoding}, so it can't be edited.")
    shown, undecoded = _UNDECODED_BYTE.subn("\ufffd", plain_newlines(stored))
    start, end = _only_match(shown, plain_newlines(old), redact)
    old = shown[start:end]
    new = restored(plain_newlines(new), old, redact, may_be_literal=may_be_literal)

    same_head = len(os.path.commonprefix([old, new]))  # noqa: RUF071 - these are no paths
    same_tail = len(os.path.commonprefix([old[same_head:][::-1], new[same_head:][::-1]]))  # noqa: RUF071
    inserted = new[same_head : len(new) - same_tail]
    # Any other encoding is a guess, which is good enough to show but not to write in.
    if (undecoded or not encoding.startswith("utf")) and not inserted.isascii():
        raise ToolError("That file is not UTF-8, so edit can put only ASCII into it. Use write to replace it whole.")
    begin, end = _stored_index(stored, start + same_head), _stored_index(stored, start + len(old) - same_tail)
    line_end = re.search(r"\r\n?|\n", stored[begin:]) or re.search(r"\r\n?|\n", stored)
    inserted = inserted.replace("\n", line_end[0] if line_end else "\n")
    # The bytes are spliced, since some encodings have two spellings of one character.
    first, last = (len(stored[:index].encode(encoding, errors)) for index in (begin, end))
    return content[:first] + inserted.encode(encoding) + content[last:]


def _encoding(file: BinaryIO) -> str:
    encoding = encoding_of(file.read(SAMPLE_BYTES))
    file.seek(0)
    if encoding is None:
        raise ToolError(f"That is a binary file of {file.seek(0, os.SEEK_END)} bytes, not text.")
    return encoding


def _only_match(text: str, old: str, redact: Redactor) -> tuple[int, int]:
    """The span of the only match of `old`. The redacted text is searched, so an edit can't probe or split a secret."""
    shown = redact(text)
    start = shown.find(old)
    if start < 0:
        raise ToolError("old was not found. Read the file and copy the text exactly.")
    if shown.find(old, start + 1) >= 0:
        raise ToolError("old occurs more than once. Include more of the text around it.")
    ends = [start, start + len(old)]
    for hidden in redact.placeholders(text):
        if hidden[0] != PLACEHOLDER and any(0 < at - hidden.start() < len(PLACEHOLDER) for at in ends):
            raise ToolError(f"{PLACEHOLDER} stands for text that is hidden from you. Take all of it into old, or none.")
        ends = [at + len(hidden[0]) - len(PLACEHOLDER) if at > hidden.start() else at for at in ends]
    return ends[0], ends[1]


def _stored_index(stored: str, shown_index: int) -> int:
    """Map an index in the shown text to the stored text, where a CRLF takes two characters."""
    index = shown_index
    for line_end in re.finditer("\r\n", stored):
        if line_end.start() >= index:
            break
        index += 1
    return index
