"""Replaces a channel's name inside audiences and session keys."""

from collections.abc import Mapping

KINDS = ("direct", "group")


def in_audience(channel: str, kind: str) -> str:
    return f"{kind}:{channel}:"


def in_key(channel: str, kind: str) -> str:
    return f":{channel}:{kind}:"


def new_audience(audience: str, moves: Mapping[str, str]) -> str:
    for old, new in moves.items():
        for kind in KINDS:
            if audience.startswith(in_audience(old, kind)):
                return audience.replace(in_audience(old, kind), in_audience(new, kind), 1)
    return audience


def new_key(key: str, moves: Mapping[str, str]) -> str:
    for old, new in moves.items():
        for kind in KINDS:
            if in_key(old, kind) in key:
                return key.replace(in_key(old, kind), in_key(new, kind))
    return key
