"""Lasting facts, which are the lines of MEMORY.md, and the record of those that were replaced. Functions here block."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple

from gateway.backends.workspace import memory
from gateway.backends.workspace.memory import MAIN_FILE
from gateway.util.terms import fold

REPLACED_FILE = "replaced.txt"
"""Not Markdown, so that search leaves it out."""
_MAX_REPLACED = 500
_BULLET = r"[ \t]*(?:[-*+]|\d+[.)])[ \t]+"
_ITEM = re.compile(rf"[^\n]*\n(?:(?!{_BULLET})[ \t]+\S[^\n]*\n)*")
_RECORD = re.compile(r"^- (\S+) no longer: (.*)\n(?:  now: (.*)\n)?", re.MULTILINE)


class Replaced(NamedTuple):
    at: datetime
    old: str
    new: str
    """Empty if the fact was removed."""


class NotOneFact(Exception):
    """The words that were to name a fact are in none, or in several."""

    def __init__(self, matches: Sequence[str]) -> None:
        super().__init__()
        self.matches = matches


def items(text: str) -> list[str]:
    """Split a file into its lines, each with the indented lines that continue it."""
    return _ITEM.findall(text if text.endswith("\n") or not text else text + "\n")


def is_listed(item: str) -> bool:
    return bool(re.match(_BULLET, item))


def wording(item: str) -> str:
    """A fact on one line, without its bullet."""
    return " ".join(re.sub(r"^\s*[-*+]\s+", "", item).split())


def _key(item: str) -> str:
    return fold(wording(item)).rstrip(".。")


def _without(text: str, *facts: str) -> str:
    keys = set(map(_key, facts)) - {""}
    return "".join(item for item in items(text) if _key(item) not in keys)


def _last(text: str, fact: str) -> str:
    """Make the fact the file's newest, which is the last to leave the prompt."""
    return _without(text, fact) + (f"- {fact}\n" if fact else "")


def _holding(words: str, texts: Sequence[str]) -> list[str]:
    """The facts that are these words, or else have them in a row, or else have them all."""
    wanted = _key(words)
    facts = {_key(item): wording(item) for text in texts for item in items(text) if not item.startswith("#")}

    def with_all(parts: Sequence[str]) -> list[str]:
        patterns = [re.compile(rf"(?<![a-z0-9]){re.escape(part)}(?![a-z0-9])") for part in parts]
        return [fact for key, fact in facts.items() if patterns and all(each.search(key) for each in patterns)]

    if not wanted:
        return []
    return [facts[wanted]] if wanted in facts else with_all([wanted]) or with_all(re.findall(r"\w+", wanted))


def add(folder: Path, fact: str) -> None:
    with memory.locked(folder) as files:
        files.write(MAIN_FILE, _last(files.read(MAIN_FILE), wording(fact)))
        _record(files, wording(fact))


def replace(folder: Path, words: str, fact: str, at: datetime) -> str:
    """Put `fact`, which may be empty, in the place of the one that holds `words`, and return that one.

    The notes in the other files are looked at if MEMORY.md has no such fact. Raises `NotOneFact`.
    """
    fact = wording(fact)
    with memory.locked(folder) as files:
        main = files.read(MAIN_FILE)
        notes = {name: files.read(name) for name in memory.stamps(folder) if name != MAIN_FILE}
        found = _holding(words, [main])
        # A call that a crash has cut off is made again.
        same = [each.old for each in replaced(folder) if _key(each.new) == _key(fact)]
        found = found or _holding(words, same)[-1:] or _holding(words, list(notes.values()))
        if len(found) != 1:
            raise NotOneFact(found)
        old = found[0]
        _record(files, fact, *([] if _key(old) == _key(fact) else [Replaced(at, old, fact)]))
        files.write(MAIN_FILE, _last(_without(main, old), fact))
        for name, text in notes.items():
            if (left := _without(text, old)).strip() != text.strip():
                files.write(name, left)
    return old


def replaced(folder: Path) -> list[Replaced]:
    return _records(memory.read(folder, REPLACED_FILE))


def _records(text: str) -> list[Replaced]:
    records = []
    for at, old, new in _RECORD.findall(text):
        with suppress(ValueError, OverflowError):  # somebody has edited it
            records.append(Replaced(datetime.fromisoformat(at).astimezone(), old, new))
    return records


def _record(files: memory.Locked, current: str, *added: Replaced) -> None:
    """Add to the replaced facts, and take out the one that is `current` again."""
    before = _records(files.read(REPLACED_FILE))
    dropped = {_key(current), *(_key(each.old) for each in added)}
    after = [*(each for each in before if _key(each.old) not in dropped), *added][-_MAX_REPLACED:]
    if after != before:  # old and new have a line each, since /forget takes whole lines
        lines = (f"- {at.isoformat()} no longer: {old}\n" + (new and f"  now: {new}\n") for at, old, new in after)
        files.write(REPLACED_FILE, "".join(lines))


def condense(folder: Path, seen: str, older: Sequence[str], condensed: Sequence[str], day: date) -> bool:
    """Replace the first items of MEMORY.md, and archive them. Returns False if it no longer starts with `seen`."""
    name = f"{day}-archived.md"
    with memory.locked(folder) as files:
        if not (main := files.read(MAIN_FILE)).startswith(seen):
            return False
        archive = items(files.read(name))
        known = {"", *map(_key, (*archive, *condensed))}
        gone = (item if is_listed(item) else f"- {item}" for item in older if _key(item) not in known)
        files.write(name, "".join([*archive, *dict.fromkeys(gone)]))  # first, so that a crash loses nothing
        files.write(MAIN_FILE, "".join([*condensed, *items(main)[len(older) :]]))
    return True
