"""Tells a mistyped command from a message that only starts like one, such as `/tmp is full`."""

from collections.abc import Mapping
from difflib import SequenceMatcher

from channels.types import Command

_ROOT_FOLDERS = "app bin boot data dev etc home lib media mnt net opt proc root run sbin snap srv sys tmp users usr var"
_FREE_TEXT = ("TEXT", "FOCUS", "PURPOSE")
_NEAR, _VERY_NEAR = 0.6, 0.75


def _likeness(typed: str, name: str) -> float:
    return SequenceMatcher(None, typed, name).ratio()


def is_slip(typed: str, name: str) -> bool:
    """Whether letters were only swapped or doubled, which hardly ever makes another word."""
    return set(typed) == set(name) and len(typed) >= len(name) and _likeness(typed, name) >= _NEAR


def nearest(typed: str, usages: Mapping[str, str]) -> str | None:
    """The command that a name is most like, if it is like any. `usages` has each command's arguments, by its name."""
    best = max(usages, key=lambda name: (is_slip(typed, name), _likeness(typed, name)))
    return best if _likeness(typed, best) >= _NEAR else None


def is_typo(command: Command, name: str, usage: str) -> bool:
    """Whether a name with words after it was meant as the command `name`, and is not the start of a sentence."""
    typed = command.name
    if typed in _ROOT_FOLDERS.split():
        return False
    is_one_key_off = len(typed) == len(name) and sum(a != b for a, b in zip(typed, name, strict=True)) == 1
    is_near = _likeness(typed, name) >= _VERY_NEAR and abs(len(typed) - len(name)) <= 1 + len(name) // 7
    takes_text = any(word in usage for word in _FREE_TEXT)
    takes_these = takes_text or len(command.arguments.split()) <= max(1, len(usage.split()))
    return is_slip(typed, name) or ((is_one_key_off or is_near) and takes_these)
